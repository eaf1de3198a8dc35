"""Sorts records into summaries, and names a method's configs by the settings that differ."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from czsl_bench.config import EXECUTION_KEYS
from czsl_bench.errors import DataError
from czsl_bench.records import Flaws, Record, World
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.ranking import (
    Data,
    Ranking,
    ambiguous_backbones,
    image_hashes,
    ranking_of,
)
from czsl_bench.reporting.summary import (
    MASK_KEYS,
    DatasetFacts,
    Summary,
    assignment,
    dotted_settings,
    ignored_keys,
)


class _ConfigId(NamedTuple):
    """Runs of one method on one dataset share a row if they agree on this."""

    version: int
    code: str
    config_hash: str
    batch_size: str  # of evaluation; empty unless the method is transductive


class _Found(NamedTuple):
    """One world of a record, and the place where the record was found."""

    ranking: Ranking
    run: Record
    source: str


def summarise(found: Sequence[tuple[str, Record]], mode: str) -> list[Summary]:
    """Return summaries in an order that does not depend on that of the (place, record) pairs."""
    known = image_hashes(run for _, run in found)
    ambiguous = ambiguous_backbones(run for _, run in found)
    results = [
        _Found(ranking_of(run, world, known, ambiguous), run, source)
        for source, run in found
        for world in run.worlds
        if world == "closed" or not run.has_stale_open_world
    ]
    by_data = group_by(results, lambda each: each.ranking.data)
    facts = {
        data: _dataset_facts(data, [each.run for each in own]) for data, own in by_data.items()
    }
    # Outside scores under a measured method's name are no further setting of that method.
    by_method = group_by(
        results, lambda f: (f.ranking.conditions, f.ranking.data, f.run.method, f.run.external)
    )
    summaries: list[Summary] = []
    for (_, data, *_), own in sorted(by_method.items()):
        summaries += _summaries_of_method(own, mode, facts[data])
    return summaries


def _dataset_facts(data: Data, runs: Sequence[Record]) -> DatasetFacts:
    standard = {False} if data.copy else {run.standard_split for run in runs} - {None}
    counted = [run.flaws for run in runs if run.flaws]
    kinds = Flaws.model_fields if counted else ()
    flaws = {kind: max(getattr(each, kind) for each in counted) for kind in kinds}
    return DatasetFacts(all(standard) if standard else None, flaws)


def _summaries_of_method(
    found: Sequence[_Found], mode: str, facts: DatasetFacts
) -> Iterator[Summary]:
    """Configs are named across both worlds, so that a label means the same config in each."""
    found = sorted(found, key=lambda each: (each.run.seed, each.run.config_hash))
    ids = _config_ids([each.run for each in found])
    rows: dict[tuple[Ranking, _ConfigId], list[_Found]] = {}
    for each, config in zip(found, ids, strict=True):
        rows.setdefault((each.ranking, config), []).append(each)
    runs = {key: _distinct_runs(rows[key]) for key in sorted(rows)}
    settings = {config: dotted_settings(own[0]) for (_, config), own in runs.items()}
    varied = _varied_keys(settings)
    names = _config_names(settings, varied)
    for (ranking, config), own in runs.items():
        yield Summary(ranking, own[0].method, names[config], own, mode, facts, len(names), varied)


def _distinct_runs(found: Sequence[_Found]) -> list[Record]:
    """Count each run once, even if one copy was made before the run gained a world."""
    runs: list[Record] = []
    for first, *copies in group_by(found, lambda f: (f.run.seed, f.run.config_hash)).values():
        run, world = first.run, first.ranking.world
        for copy in copies:
            if copy.run.worlds[world] != first.run.worlds[world]:
                raise DataError(
                    f"{first.source} and {copy.source} give different {world}-world results for "
                    f"one run ({run.method} on {run.dataset}, config {run.config_hash}, "
                    f"seed {run.seed}). Leave one of them out."
                )
            run = max(run, copy.run, key=_completeness)
        if not any(_same_outside_scores(run, earlier, world) for earlier in runs):
            runs.append(run)
    return runs


def _same_outside_scores(first: Record, second: Record, world: World) -> bool:
    """One score file that was recorded under two seeds is one run."""
    same_figures = first.worlds[world] == second.worlds[world]
    return first.external and same_figures and first.curves[world] == second.curves[world]


def _completeness(run: Record) -> tuple[bool, int, float, str]:
    """Order the copies of a run, which agree on the scores but maybe not on the other fields."""
    return run.audit is not None, len(run.worlds), run.cost.wall_seconds, repr(run)


def _config_ids(runs: Sequence[Record]) -> list[_ConfigId]:
    """Identify the config of each of one method's runs on one dataset."""
    hashes = _merged_hashes(runs)
    configs = [(run.method_version, run.code or "", hashes[run.config_hash]) for run in runs]
    transductive = {config for config, run in zip(configs, runs, strict=True) if run.transductive}
    ids = []
    for config, run in zip(configs, runs, strict=True):
        batch_size = str(dotted_settings(run)["eval.batch_size"]) if config in transductive else ""
        ids.append(_ConfigId(*config, batch_size))
    return ids


def _merged_hashes(runs: Sequence[Record]) -> dict[str, str]:
    """Map to one hash the configs that differ only in the mask or in the dataset's order."""
    by_hash = {run.config_hash: run for run in runs}
    hashes = {config_hash: config_hash for config_hash in by_hash}
    common = set.intersection(*(set(dotted_settings(run)) for run in by_hash.values()))
    for alike in group_by(by_hash.values(), lambda run: _settings_text(run, common)).values():
        # Two hashes for one order and mask differ in something that the settings don't show.
        if len(set(map(_order_and_mask, alike))) == len(alike):
            own = [run.config_hash for run in alike]
            hashes |= dict.fromkeys(own, min(own))
    return hashes


def _settings_text(run: Record, common: set[str]) -> str:
    """A key that a method gained later, and that older records lack, counts only if overridden."""
    keys = (common | run.recipe.changes.keys()) - EXECUTION_KEYS - MASK_KEYS
    settings = dotted_settings(run)
    return json.dumps([run.code, {key: settings.get(key) for key in keys}], sort_keys=True)


def _order_and_mask(run: Record) -> tuple[str, ...]:
    settings = dotted_settings(run)
    return run.content_hash, *(str(settings.get(key)) for key in MASK_KEYS)


def _varied_keys(settings: Mapping[_ConfigId, Mapping[str, Any]]) -> list[str]:
    first, *others = settings.values()
    ignored = ignored_keys(any(config.batch_size for config in settings)) | MASK_KEYS
    keys = sorted(set(first).union(*others) - ignored)
    return [key for key in keys if any(other.get(key) != first.get(key) for other in others)]


def _config_names(
    settings: Mapping[_ConfigId, Mapping[str, Any]], varied: Sequence[str]
) -> dict[_ConfigId, str]:
    """Name each config by the keys on which they differ, or by its hash if those don't tell."""
    if len(settings) == 1:
        return dict.fromkeys(settings, "")
    versions = {config.version for config in settings}
    several_codes = len({(config.version, config.code) for config in settings}) > len(versions)

    parts = {}
    for config, own in settings.items():
        version = [f"version {config.version}"] if len(versions) > 1 else []
        code = [f"code {config.code}"] if several_codes else []
        parts[config] = (
            *version,
            *code,
            *(assignment(key, own[key]) for key in varied if key in own),
        )
    uses = Counter(parts.values())
    for config, own_parts in parts.items():
        if not own_parts or uses[own_parts] > 1:
            parts[config] = (*own_parts, f"config {config.config_hash}")
    return {config: ", ".join(own_parts) for config, own_parts in parts.items()}

"""Sorts records into entries, and chooses among a method's configs on validation."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from czsl_bench.errors import DataError
from czsl_bench.records import Flaws, Record
from czsl_bench.reporting.configs import ConfigId, config_ids, config_names
from czsl_bench.reporting.entry import DatasetFacts, Entry
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.ranking import (
    Data,
    Ranking,
    Setting,
    ambiguous_backbones,
    image_hashes,
    ranking_of,
)

log = logging.getLogger("czsl_bench")


class _Found(NamedTuple):
    """One world of a record, and the place where the record was found."""

    ranking: Ranking
    run: Record
    source: str


def make_entries(found: Sequence[tuple[str, Record]], mode: str) -> list[Entry]:
    """Return entries in an order that does not depend on that of the (place, record) pairs."""
    known = image_hashes(run for _, run in found)
    ambiguous = ambiguous_backbones(run for _, run in found)
    results = [
        _Found(ranking_of(run, world, known, ambiguous), run, source)
        for source, run in found
        for world in run.worlds
    ]
    by_data = group_by(results, lambda each: each.ranking.data)
    facts = {data: _dataset_facts([each.run for each in own]) for data, own in by_data.items()}
    # Configs are named across both worlds, so that a label means the same config in each.
    by_method = group_by(results, _method_key)
    entries: list[Entry] = []
    for (_, data, *_), own in sorted(by_method.items()):
        entries += _entries_of_method(own, mode, facts[data])
    return entries


def _method_key(found: _Found) -> tuple[Setting, Data, str, bool]:
    """Outside scores under a measured method's name are no further setting of that method."""
    return found.ranking.setting, found.ranking.data, found.run.method, found.run.external


def _dataset_facts(runs: Sequence[Record]) -> DatasetFacts:
    standard = {run.standard_split for run in runs} - {None}
    counted = [run.flaws for run in runs if run.flaws]
    flaws = None
    if counted:
        flaws = {kind: max(getattr(each, kind) for each in counted) for kind in Flaws.model_fields}
    return DatasetFacts(all(standard) if standard else None, flaws)


def _entries_of_method(found: Sequence[_Found], mode: str, facts: DatasetFacts) -> Iterator[Entry]:
    found = sorted(found, key=lambda each: (each.run.seed, each.run.config_hash))
    ids = config_ids([each.run for each in found])
    rows: dict[tuple[Ranking, ConfigId], list[_Found]] = {}
    for each, config in zip(found, ids, strict=True):
        rows.setdefault((each.ranking, config), []).append(each)
    runs = {key: _distinct_runs(rows[key]) for key in sorted(rows)}
    names = config_names({config: own[0] for (_, config), own in runs.items()})
    for (ranking, config), own in runs.items():
        yield Entry(ranking, own[0].method, names[config], own, mode, facts, len(names))


def _distinct_runs(found: Sequence[_Found]) -> list[Record]:
    """Count each run once, even if one copy was made before the run gained a world."""
    runs = []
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
        runs.append(run)
    return runs


def _completeness(run: Record) -> tuple[bool, int, float, str]:
    """Order the copies of a run, which agree on the scores but maybe not on the other fields."""
    return run.audit is not None, len(run.worlds), run.cost.wall_seconds, repr(run)


def best_on_validation(entries: Sequence[Entry]) -> Entry | None:
    """Return the entry with the best mean validation AUC, the first of equals.

    Return None if there is a choice to make and an entry lacks validation scores.
    """
    if len(entries) == 1:
        return entries[0]
    aucs = [entry.validation[-1].mean for entry in entries if entry.validation]
    return entries[aucs.index(max(aucs))] if len(aucs) == len(entries) else None


def choose_configs(entries: Sequence[Entry]) -> list[Entry]:
    """Leave one ranked entry of each method in each section, so that test scores choose none."""
    rankable = (entry for entry in entries if not entry.label_order)
    chosen_from = {}
    for rivals in group_by(
        rankable, lambda e: (e.ranking, e.section, e.method, e.external)
    ).values():
        if best := best_on_validation(rivals):
            chosen_from[best] = sum(entry.chosen_from for entry in rivals)
    return [
        replace(e, ranked=e in chosen_from, chosen_from=chosen_from.get(e, e.chosen_from))
        for e in entries
    ]


def warn_of_mixed_code(entries: Iterable[Entry]) -> None:
    mixed = (entry for entry in entries if len(entry.code_hashes) > 1)
    for name in sorted({f"{entry.label} on {entry.ranking.data.name}" for entry in mixed}):
        log.warning("The seeds of %s ran on different versions of the method's code.", name)

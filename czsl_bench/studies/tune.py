"""`tune`: searches settings on validation, and runs the best of them on every seed."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from czsl_bench.config import Overrides, parse_overrides, parse_seeds, require, require_known_key
from czsl_bench.errors import ConfigError
from czsl_bench.registry import Methods, Registry
from czsl_bench.runs.grid import Grid
from czsl_bench.runtime.environment import is_distributed
from czsl_bench.studies.search import Search
from czsl_bench.studies.search_space import read_search

log = logging.getLogger("czsl_bench")


@dataclass(frozen=True)
class TuneResult:
    trials: list[dict[str, Any]] = field(default_factory=list)
    # The winner's settings. With several methods or datasets, by "METHOD on DATASET".
    best: dict[str, Any] = field(default_factory=dict)
    records: list[dict[str, Any]] = field(default_factory=list)  # the winner's, as `run` returns


def tune(
    file: str | Path,
    *,
    trials: int | None = None,
    methods: Methods | None = None,
    datasets: str | Path | Iterable[str | Path] | None = None,
    backbone: str | None = None,
    recipe: str | None = None,
    seeds: int | str | Iterable[int] | None = None,
    worlds: str | Iterable[str] | None = None,
    data_root: str | Path | None = None,
    out: str | Path = "results",
    overrides: Overrides = (),
    force: bool = False,
    same_code: bool = False,
    dry_run: bool = False,
    allow_flaws: bool = False,
    registry: Registry | None = None,
    launcher: str | None = None,
    job: Overrides = (),
) -> TuneResult:
    """Run the search in a YAML file for each method and dataset. No trial scores the test split.

    The first seven options replace the file's, and the others are `run`'s. Repeating the call goes
    on with the search. Trials run in this process; a `launcher` takes the winner's runs.
    """
    spec = read_search(file).replaced(
        parse_overrides(overrides),
        trials=trials,
        methods=methods,
        datasets=datasets,
        backbones=[backbone] if backbone else None,
        recipe=recipe,
        seeds=seeds,
        worlds=worlds,
    )
    require(spec.trials >= 1, "trials", spec.trials, "1 or more")
    if is_distributed():
        raise ConfigError("A trial takes one process. Start `tune` once for each GPU instead.")
    if clash := sorted(spec.overrides.keys() & spec.search.keys()):
        raise ConfigError(f"{clash[0]} is searched, so an override can't fix it. Leave one out.")

    names, registry = (registry or Registry()).with_methods(spec.methods)
    seed_list, backbone = parse_seeds(spec.seeds), next(iter(spec.backbones), None)
    grid = Grid(data_root, out, allow_flaws, registry, launcher, job, same_code)
    bases = grid.planner.plan(
        names, spec.datasets, backbone, seed_list[0], spec.worlds, spec.overrides, spec.recipe
    )
    masks = sorted(spec.search.keys() & {"eval.feasibility", "eval.threshold"})
    if masks and bases[0].worlds[0] != "open":
        raise ConfigError(
            f"{masks[0]} changes only the open world, and trials are scored in the closed one. "
            "Search it with --worlds open."
        )
    searches = [Search(base, spec.search, grid.planner) for base in bases]
    for key in spec.search:
        if not any(key in search.space for search in searches):
            require_known_key(key, bases[0].method_class.Config, f"the search of {file}")
    for search in searches:
        if not search.space:
            raise ConfigError(
                f"{search.base.method.spec.name} has none of the keys that {file} searches. "
                "Leave that method out."
            )
    if dry_run:
        return TuneResult(records=grid.execute(bases, force, dry_run))

    grid.keep_same_code(bases)
    tried, best, winners = [], {}, []
    for search in searches:
        own = search.run(spec.trials, force)
        about = {"method": search.base.method.spec.name, "dataset": search.base.dataset.name}
        tried += [about | trial for trial in own]
        best[search.label] = settings = _best(own, search.label)
        tuning = {"trials": len(own), "keys": list(search.space)}
        (winner,) = grid.planner.plan(**search.base.arguments(settings))
        winners += [(replace(winner, seed=seed), tuning) for seed in seed_list]

    try:
        records = grid.execute([plan for plan, _ in winners], force, dry_run)
    finally:  # also if a seed fails, so that no tuned run passes for an untuned one
        for plan, tuning in winners:
            if plan.folder.record():
                with plan.folder.amending() as record:
                    _add_tuning(record, tuning)
    for record, (_, tuning) in zip(records, winners, strict=True):
        _add_tuning(record, tuning)
    return TuneResult(tried, best if len(best) > 1 else best[searches[0].label], records)


def _add_tuning(record: dict[str, Any], tuning: dict[str, Any]) -> None:
    """A later, smaller search with the same winner does not undo what an earlier one tried."""
    earlier = record.get("tuning") or tuning
    keys = list(dict.fromkeys(earlier["keys"] + tuning["keys"]))
    record["tuning"] = {"trials": max(earlier["trials"], tuning["trials"]), "keys": keys}


def _best(trials: list[dict[str, Any]], label: str) -> dict[str, Any]:
    complete = [trial for trial in trials if trial["state"] == "complete"]
    if not complete:
        raise ConfigError(
            f"Every trial of {label} failed, the last with: {trials[-1].get('error')} "
            "Put that right, and start again with --force."
        )
    if len(complete) > 1 and len({trial["validation"] for trial in complete}) == 1:
        log.warning("All trials of %s score alike on validation, so the first is taken.", label)
    return max(complete, key=lambda trial: trial["validation"])["settings"]

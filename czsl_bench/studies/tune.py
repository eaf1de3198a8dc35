"""`tune`: searches settings on validation, and runs the best of them on every seed."""

import gc
import logging
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import TrialState

from czsl_bench.config import (
    Overrides,
    is_known_key,
    number_type,
    parse_overrides,
    parse_seeds,
    require,
    require_known_key,
)
from czsl_bench.errors import BenchError, ConfigError
from czsl_bench.registry import Methods, Registry
from czsl_bench.runs.experiment import build, fit, select
from czsl_bench.runs.grid import Grid
from czsl_bench.runs.one_run import explained
from czsl_bench.runs.plan import Planner, RunPlan, this_machine
from czsl_bench.runtime.environment import is_distributed
from czsl_bench.runtime.files import hash_json, writing_to
from czsl_bench.runtime.memory import keeping_freed_memory
from czsl_bench.runtime.seeds import repeatable
from czsl_bench.studies.search_space import Range, Space, read_search
from czsl_bench.studies.trials import Trials, describe, settings_of
from czsl_bench.training.loop import History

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
    searches = [_Search(base, spec.search, grid.planner) for base in bases]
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
        winners += [(plan, tuning) for plan in search.plans(grid.planner, settings, seed_list)]

    try:
        records = grid.execute([plan for plan, _ in winners], force, dry_run)
    finally:  # also if a seed fails, so that no tuned run passes for an untuned one
        for plan, tuning in winners:
            plan.folder.note_tuning(tuning)
    for (_, tuning), record in zip(winners, records, strict=True):
        record["tuning"] = tuning
    return TuneResult(tried, best if len(best) > 1 else best[searches[0].label], records)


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


class _Search:
    """The search for one method on one dataset. `base` is its run before any search."""

    def __init__(self, base: RunPlan, space: Space, planner: Planner) -> None:
        self.base, self.planner = base, replace(planner, hardware=this_machine)
        self.label = f"{base.method.spec.name} on {base.dataset.name}"
        own = (key for key in space if is_known_key(key, base.method_class.Config))
        self.space = {key: self._typed(key, space[key]) for key in own}
        # Trials are shared only by commands that would give each of them the same score.
        identity = [
            base.identity.config_hash,
            base.code.hash,
            base.seed,
            base.worlds[0],
            repr(self.space),
        ]
        self.folder = base.out / ".tune" / f"{base.method.spec.name}-{hash_json(identity)}"

    def _typed(self, key: str, values: Range | list[Any]) -> Range | list[Any]:
        """Make a range's ends whole numbers if the key takes those, and floats otherwise."""
        if isinstance(values, list):
            return values
        kind = number_type(key, self.base.method_class.Config)
        ends = [values.low, values.high, values.step or 1]
        if kind is float or (kind is int and all(end == int(end) for end in ends)):
            return values.model_copy(update={"low": kind(values.low), "high": kind(values.high)})
        takes = "whole numbers" if kind is int else "no numbers"
        raise ConfigError(f"{key} takes {takes}, so its range can't be used. Give a list instead.")

    def plans(self, planner: Planner, settings: dict[str, Any], seeds: list[int]) -> list[RunPlan]:
        base = self.base
        return planner.plan(
            [base.method.spec.name],
            [base.dataset_source],
            None,
            seeds,
            base.worlds,
            {**base.overrides, **settings},
            base.asked_recipe,
        )

    def run(self, budget: int, force: bool) -> list[dict[str, Any]]:
        """Run trials until the budget is used, by this worker or others, and return them all."""
        if force and self.folder.exists():
            with writing_to(self.folder):
                shutil.rmtree(self.folder)
        trials = Trials(self.folder, self.space, budget, self.base.seed)
        while True:
            with trials.next() as trial:
                if trial is None:
                    return [describe(each) for each in trials.ended()]
                shown = " ".join(f"{key}={value}" for key, value in settings_of(trial).items())
                number = len(trials.ended()) + 1
                log.info("[%d/%d] %s: %s", number, trials.budget, self.label, shown)
                self._attempt(trial)

    def _attempt(self, trial: optuna.Trial) -> None:
        folder, study = self.folder / trial.user_attrs["folder"], trial.study
        try:
            study.tell(trial, self._validation_auc(trial, folder))
        except optuna.TrialPruned:
            log.info("The trial is pruned: it lags behind the median of the earlier ones.")
            study.tell(trial, state=TrialState.PRUNED)
        except Exception as error:
            cause = error if isinstance(error, BenchError) else explained(error, self.base)
            log.warning("The trial failed, and the search goes on: %s", cause)
            trial.set_user_attr("error", str(cause))
            study.tell(trial, state=TrialState.FAIL)
        shutil.rmtree(folder, ignore_errors=True)
        gc.collect()

    def _validation_auc(self, trial: optuna.Trial, folder: Path) -> float:
        settings = settings_of(trial) | {"trackers": None}
        (plan,) = self.plans(self.planner, settings, [self.base.seed])
        plan = replace(plan, out=folder)

        reported: set[int] = set()

        def report(history: History) -> None:
            for row in history.epochs:  # all of them, since a resumed trial starts with none
                if row["val_auc"] is not None and row["epoch"] not in reported:
                    reported.add(row["epoch"])
                    trial.report(row["val_auc"], row["epoch"])
            last = history.epochs[-1]["epoch"]
            if last in reported and last < plan.schedule.epochs and trial.should_prune():
                raise optuna.TrialPruned

        with repeatable(plan.compute.device), keeping_freed_memory():
            model = build(plan, plan.worlds[:1])
            fit(plan, model, report)
            ((_, result),) = select(model, plan.worlds[:1]).settings
        return result.metrics["standard"]["AUC"]

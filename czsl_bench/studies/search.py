"""The search for one method on one dataset: where it is kept, and how a trial is run."""

import gc
import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import TrialState

from czsl_bench.config import is_known_key, number_type
from czsl_bench.errors import BenchError, ConfigError, ResourceError, is_machine_fault
from czsl_bench.runs.code.edits import SEARCHES, note_search
from czsl_bench.runs.experiment import build, fit, select
from czsl_bench.runs.one_run import explained
from czsl_bench.runs.plan import Planner, RunPlan, this_machine
from czsl_bench.runtime.files import hash_json, writing_to
from czsl_bench.runtime.memory import keeping_freed_memory
from czsl_bench.runtime.seeds import repeatable
from czsl_bench.studies.search_space import Range, Space
from czsl_bench.studies.trials import Trials, describe, settings_of
from czsl_bench.training.loop import History

log = logging.getLogger("czsl_bench")


class Search:
    """`base` is the run before any search."""

    def __init__(self, base: RunPlan, space: Space, planner: Planner) -> None:
        self.base, self.planner = base, replace(planner, hardware=this_machine)
        self.label = f"{base.method.spec.name} on {base.dataset.name}"
        own = (key for key in space if is_known_key(key, base.method_class.Config))
        self.space = {key: self._typed(key, space[key]) for key in own}
        self.folder = self._folder()

    def _folder(self) -> Path:
        """Trials are shared only by commands that would give each of them the same score."""
        base, world = self.base, self.base.worlds[0]
        names = [(base.identity.spellings()[0].config_hash, base.code.hash)]
        has_mask = base.config.eval.feasibility != "none" or "eval.feasibility" in self.space
        if world == "closed" or not has_mask:  # b0d360e scored a masked open world otherwise
            names += base.earlier_names
        hashes = [hash_json([*name, base.seed, world, repr(self.space)]) for name in names]
        folders = [base.out / SEARCHES / f"{base.method.spec.name}-{each}" for each in hashes]
        return next((folder for folder in folders if folder.exists()), folders[0])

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

    def run(self, budget: int, force: bool) -> list[dict[str, Any]]:
        """Run trials until the budget is used, by this worker or others, and return them all."""
        if force and self.folder.exists():
            with writing_to(self.folder):
                shutil.rmtree(self.folder)
        trials = Trials(self.folder, self.space, budget, self.base.seed)
        note_search(self.folder, self.base.identity, self.base.code)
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
            if is_machine_fault(error):  # the trial stays open, and the next command resumes it
                raise ResourceError(
                    f"The search of {self.label} stopped. {cause} Repeat the command to go on. If "
                    f"this machine can't run {settings_of(trial)}, take that out of the search."
                ) from error
            log.warning("The trial failed, and the search goes on: %s", cause)
            trial.set_user_attr("error", str(cause))
            study.tell(trial, state=TrialState.FAIL)
        shutil.rmtree(folder, ignore_errors=True)
        gc.collect()

    def _validation_auc(self, trial: optuna.Trial, folder: Path) -> float:
        settings = settings_of(trial) | {"trackers": None}
        (plan,) = self.planner.plan(**self.base.arguments(settings))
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

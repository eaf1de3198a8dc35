"""The trials of one search, in an Optuna journal that several workers share and a kill spares."""

import json
import logging
import math
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock, Timeout
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages import JournalStorage
from optuna.trial import FrozenTrial, TrialState

from czsl_bench.runtime.files import writing_to
from czsl_bench.studies.journal import Journal
from czsl_bench.studies.search_space import Range, Space

log = logging.getLogger("czsl_bench")

_RANDOM_TRIALS = 5  # before the sampler, and the pruner, draw on earlier ones
_POLL_SECONDS = 2
# Journals of b0d360e hold the machine's faults as failed trials, with these words.
_STORED_MACHINE_FAULT = re.compile("Its process died|Free some space|ran out of memory|^The image ")


def _distribution(values: Range | list[Any]) -> BaseDistribution:
    if isinstance(values, list):  # as JSON, since a choice may be a list itself
        return CategoricalDistribution([json.dumps(value) for value in values])
    if isinstance(values.low, int) and isinstance(values.high, int):
        return IntDistribution(values.low, values.high, values.log, int(values.step or 1))
    return FloatDistribution(values.low, values.high, values.log, values.step)


def settings_of(trial: optuna.Trial | FrozenTrial) -> dict[str, Any]:
    """Return a trial's settings. A drawn float keeps four digits, so that a paper can print it."""
    settings = {}
    for key, value in trial.params.items():
        drawn_from = trial.distributions[key]
        if isinstance(drawn_from, CategoricalDistribution):
            value = json.loads(value)
        elif isinstance(drawn_from, FloatDistribution):
            digits = 12 if drawn_from.step else 4
            value = min(max(float(f"{value:.{digits}g}"), drawn_from.low), drawn_from.high)
        settings[key] = value
    return settings


def _was_cut_off(trial: FrozenTrial) -> bool:
    return "interrupted" in trial.user_attrs or bool(
        _STORED_MACHINE_FAULT.search(trial.user_attrs.get("error", ""))
    )


class Trials:
    """Hands out trials until `budget` of them have ended. A running trial holds a lock file."""

    def __init__(self, folder: Path, space: Space, budget: int, seed: int) -> None:
        self.folder, self.seed = folder, seed
        self.distributions = {key: _distribution(values) for key, values in space.items()}
        self.grid = self._grid(budget)
        self.budget = len(self.grid) or budget
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self._asking = FileLock(folder / ".asking.lock")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        with self._asking:
            self.study = optuna.create_study(
                storage=JournalStorage(Journal(folder / "journal.log")),
                study_name="search",
                direction="maximize",
                pruner=optuna.pruners.MedianPruner(n_startup_trials=_RANDOM_TRIALS),
                load_if_exists=True,
            )

    def _grid(self, budget: int) -> list[dict[str, Any]]:
        """Return every combination, if all keys have lists and the budget covers them."""
        lists = [getattr(each, "choices", ()) for each in self.distributions.values()]
        if math.prod(map(len, lists)) > budget:
            return []
        return [dict(zip(self.distributions, point, strict=True)) for point in product(*lists)]

    def ended(self) -> list[FrozenTrial]:
        """Return the trials that completed, were pruned or failed, but not those cut off."""
        return [trial for trial in self._counted() if trial.state.is_finished()]

    def _counted(self) -> list[FrozenTrial]:
        trials = self.study.get_trials(deepcopy=False)
        started = (trial for trial in trials if trial.state != TrialState.WAITING)
        return [trial for trial in started if not _was_cut_off(trial)]

    @contextmanager
    def next(self) -> Iterator[optuna.Trial | None]:
        """Yield a trial to run, or None once every worker has ended its last one."""
        with ExitStack() as locks:
            while True:
                with self._asking:
                    self._requeue_interrupted()
                    if trial := self._ask():
                        locks.enter_context(self._lock_of(trial.number))
                    if trial or not self.study.get_trials(states=[TrialState.RUNNING]):
                        break
                time.sleep(_POLL_SECONDS)
            yield trial

    def _ask(self) -> optuna.Trial | None:
        counted = self._counted()
        untried = [point for point in self.grid if all(point != t.params for t in counted)]
        is_done = not untried if self.grid else len(counted) >= self.budget
        if is_done:
            return None
        if untried and not self.study.get_trials(states=[TrialState.WAITING]):
            self.study.enqueue_trial(untried[0])
        # A seed for each trial makes a search that was restarted go on as it would have.
        self.study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=(self.seed + len(counted)) % 2**32
        )
        trial = self.study.ask(self.distributions)
        trial.set_user_attr("folder", trial.user_attrs.get("folder", f"trial{trial.number}"))
        return trial

    def _requeue_interrupted(self) -> None:
        """Queue again each trial whose worker has stopped. It resumes in the same folder."""
        for trial in self.study.get_trials(states=[TrialState.RUNNING]):
            try:
                with self._lock_of(trial.number):
                    pass
            except Timeout:
                continue
            optuna.Trial(self.study, trial._trial_id).set_user_attr("interrupted", True)
            self.study.tell(trial.number, state=TrialState.FAIL)
            if "folder" in trial.user_attrs and trial.params.keys() == self.distributions.keys():
                stops = trial.user_attrs.get("stops", 0) + 1
                kept = {"folder": trial.user_attrs["folder"], "stops": stops}
                self.study.enqueue_trial(trial.params, kept)
                if stops > 1:
                    log.warning(
                        "The next trial has been cut off %d times. If its settings need more "
                        "memory than there is, lower memory_gb or take them out of the search.",
                        stops,
                    )

    def _lock_of(self, number: int) -> Any:
        return FileLock(self.folder / f".trial{number}.lock", timeout=0)


def describe(trial: FrozenTrial) -> dict[str, Any]:
    """Return a trial as `tune --json` prints it."""
    states = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned"}
    found = {
        "settings": settings_of(trial),
        "validation": trial.value,
        "state": states.get(trial.state, "failed"),
    }
    return found | ({"error": trial.user_attrs["error"]} if "error" in trial.user_attrs else {})

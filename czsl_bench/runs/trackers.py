"""Sends a run's curves to TensorBoard or Weights & Biases, through accelerate's trackers."""

import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from czsl_bench.config import flatten
from czsl_bench.errors import ResourceError
from czsl_bench.runs.experiment import WorldResult
from czsl_bench.runs.plan import RunPlan
from czsl_bench.training.loop import History
from czsl_bench.training.model import Model

log = logging.getLogger("czsl_bench")


class Trackers:
    """Each start logs from the first epoch, so the curve of a resumed run is whole."""

    def __init__(self) -> None:
        self.started: list[Any] = []
        self._epochs = 0

    def log_epochs(self, history: History) -> None:
        for row in history.epochs[self._epochs :]:
            self._epochs = row["epoch"]
            self._log({k: value for k, value in row.items() if k != "epoch" and value is not None})

    def log_results(self, history: History, results: Sequence[WorldResult]) -> None:
        self.log_epochs(history)
        for result in results:
            world, metrics = result.setting.world, result.test.metrics["standard"]
            self._log({f"test/{world}/{name}": value for name, value in metrics.items()})

    def _log(self, values: Mapping[str, float]) -> None:
        for tracker in self.started:
            with _spared(tracker):
                tracker.log(dict(values), step=self._epochs)


@contextmanager
def tracking(plan: RunPlan, model: Model) -> Iterator[Trackers]:
    """Start the plan's trackers for one model, in the main process."""
    trackers, suffix = Trackers(), plan.folder.model(model.own_world).suffix
    try:
        for name in plan.config.tracker_names if model.processes.is_main else ():
            try:
                trackers.started.append(_start(name, plan, suffix))
            except Exception as error:
                raise ResourceError(
                    f"The {name} tracker did not start: {error}. Put that right "
                    "(wandb needs `wandb login` or WANDB_MODE=offline), or set trackers=null."
                ) from error
        yield trackers
    finally:
        for tracker in trackers.started:
            with _spared(tracker):
                tracker.finish()


def _start(name: str, plan: RunPlan, suffix: str) -> Any:
    from accelerate import PartialState
    from accelerate.tracking import TensorBoardTracker, WandBTracker

    PartialState(cpu=plan.compute.device.type == "cpu")  # the trackers' logging needs one
    tracker: Any
    if name == "tensorboard":
        shutil.rmtree(plan.folder.path / f"{name}{suffix}", ignore_errors=True)
        tracker = TensorBoardTracker(f"{name}{suffix}", plan.folder.path)
    else:
        group = f"{plan.method.spec.name}-{plan.dataset.name}-{plan.identity.config_hash}{suffix}"
        tracker = WandBTracker(
            os.environ.get("WANDB_PROJECT", "czsl-bench"),
            name=f"{group}-seed{plan.seed}",
            group=group,
            dir=plan.folder.path,
            config=dict(flatten(plan.identity.config)),
        )
    tracker.start()
    return tracker


@contextmanager
def _spared(tracker: Any) -> Iterator[None]:
    """Once a run is under way, a tracker's trouble must not cost it."""
    try:
        yield
    except Exception as error:
        log.warning("The %s tracker failed, and the run goes on: %s", tracker.name, error)

"""The one training loop: epochs, selection on validation, and resuming."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from czsl_bench.config import Config
from czsl_bench.loading.inputs import Inputs
from czsl_bench.method import Method
from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes
from czsl_bench.runtime.progress import progress
from czsl_bench.runtime.seeds import derived_seed, seed_everything
from czsl_bench.training.batches import draw_epoch, load_steps, own_share, steps_per_epoch
from czsl_bench.training.checkpoints import ResumePoints, State, restore_state, trained_state
from czsl_bench.training.step import Optimiser

log = logging.getLogger("czsl_bench")

_SAVE_SHARE = 0.05  # of the time, at most, goes to saving at the ends of epochs


@dataclass
class History:
    """How a training has gone so far."""

    step: int = 0
    epoch: int = 0  # the chosen one, counted from 1; 0 without training
    epochs: list[dict[str, Any]] = field(default_factory=list)  # epoch, loss, val_auc
    loss_sum: float = 0.0  # of the unfinished epoch
    seconds: float = 0.0
    resumed_from_step: int = 0
    code_hash: str | None = None  # of the code that began it
    processes: int = 1  # the most that have shared it


class Trainer:
    """Trains a method, and leaves it as it was after the epoch with the best validation AUC.

    Every step reseeds from its own number, so resuming needs no saved random state.
    """

    def __init__(
        self,
        method: Method,
        config: Config,
        seed: int,
        inputs: Inputs,
        validate: Callable[[], float],
        resume_points: ResumePoints,
        code_hash: str | None = None,
        processes: Processes = SINGLE_PROCESS,
        after_epoch: Callable[[History], None] = lambda history: None,
    ) -> None:
        self.method, self.config, self.seed = method, config, seed
        self.processes, self.after_epoch = processes, after_epoch
        self.inputs, self.validate, self.resume_points = inputs, validate, resume_points
        self.optimiser = Optimiser(method, config.train, processes)
        self.history = History(code_hash=code_hash)
        self.best: State = {}
        self._per_epoch = steps_per_epoch(len(inputs.split), config.train)
        self._total = self._per_epoch * config.train.epochs
        self._saved_at = self._counted_to = time.monotonic()
        self._save_seconds = self.earlier_seconds = 0.0

    def fit(self) -> History:
        self._resume()
        self.history.processes = max(self.history.processes, self.processes.size)
        with progress("Training", self._total, "step", initial=self.history.step) as bar:
            for epoch in range(self.history.step // self._per_epoch, self.config.train.epochs):
                self._train_epoch(epoch, bar)
        restore_state(self.method, self.best)
        self._count_time()
        return self.history

    def _train_epoch(self, epoch: int, bar: Any) -> None:
        history = self.history
        steps = draw_epoch(self.method, self.config.train, self.seed, epoch)
        self.method.train()
        self.optimiser.start_epoch(epoch)
        remaining = own_share(steps[history.step % self._per_epoch :], self.method, self.processes)
        for batches in load_steps(remaining, self.inputs, self.method.task):
            seed_everything((derived_seed(self.seed, history.step) + self.processes.rank) % 2**32)
            loss = self.optimiser.step(batches)
            history.step += 1
            history.loss_sum += loss
            bar.set_postfix(epoch=epoch + 1, loss=f"{loss:.3f}", refresh=False)
            bar.update()
            wait = self.config.checkpoint_seconds
            if history.step % self._per_epoch == 0:
                self._end_epoch(epoch + 1)
                wait = min(wait, self._save_seconds / _SAVE_SHARE)
            due = time.monotonic() - self._saved_at >= wait
            if due and history.step < self._total and self.processes.is_main:
                self._save()

    def _end_epoch(self, epoch: int) -> None:
        history, train = self.history, self.config.train
        self.method.eval()
        seed_everything(derived_seed(self.seed, history.step))  # alike in every process
        self.method.end_epoch(epoch)
        loss, history.loss_sum = history.loss_sum / self._per_epoch, 0.0
        auc = None
        if epoch % train.validate_every == 0 or epoch == train.epochs:
            auc = self.validate()
            if not history.epoch or auc > history.epochs[history.epoch - 1]["val_auc"]:
                history.epoch, self.best = epoch, trained_state(self.method)
            log.info(
                "Epoch %d/%d: loss %.3f, validation AUC %.1f", epoch, train.epochs, loss, 100 * auc
            )
        history.epochs.append({"epoch": epoch, "loss": loss, "val_auc": auc})
        self.after_epoch(history)

    def _count_time(self) -> None:
        now = time.monotonic()
        self.history.seconds += now - self._counted_to
        self._counted_to = now

    def _save(self) -> None:
        self._count_time()
        parts = {
            "now": trained_state(self.method),
            "best": self.best,
            "adam": self.optimiser.state(),
        }
        about = {"history": asdict(self.history), "scaler": self.optimiser.scaler.state_dict()}
        self.resume_points.save(self.history.step, parts, about)
        self._saved_at = time.monotonic()
        self._save_seconds = self._saved_at - self._counted_to

    def _resume(self) -> None:
        if (point := self.processes.run_on_main(self.resume_points.load)) is None:
            return
        parts, about = point
        restore_state(self.method, parts["now"])
        self.optimiser.restore(parts.get("adam", {}))
        self.optimiser.scaler.load_state_dict(about["scaler"])
        self.history, self.best = History(**about["history"]), parts.get("best", {})
        self.history.resumed_from_step = self.history.step
        self.earlier_seconds = self.history.seconds
        log.info("Resuming from step %d of %d.", self.history.step, self._total)

"""The one training loop: epochs, selection on validation, and resuming."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from czsl_bench.errors import ResourceError, is_out_of_memory
from czsl_bench.runtime.memory import GB
from czsl_bench.runtime.progress import progress
from czsl_bench.runtime.seeds import derived_seed, seed_everything
from czsl_bench.task import Batch
from czsl_bench.training.batches import draw_epoch, load_steps, own_share
from czsl_bench.training.checkpoints import ResumePoint, State, restore_state, trained_state
from czsl_bench.training.model import Model
from czsl_bench.training.schedule import Schedule
from czsl_bench.training.step import Optimiser, StepLoss

log = logging.getLogger("czsl_bench")

_QUEUED_STEPS = 16  # on a GPU, between two reads of the loss
_OWN_COLUMNS = ("epoch", "loss", "val_auc", "val_h", "val_loss")
_SAVE_SHARE = 0.05  # of the time, at most, goes to saving at the ends of epochs


@dataclass
class History:
    """How a training has gone so far."""

    step: int = 0
    epoch: int = 0  # the chosen one, counted from 1; 0 without training
    epochs: list[dict[str, Any]] = field(default_factory=list)  # epoch, loss, val_auc, named losses
    loss_sum: float = 0.0  # of the unfinished epoch
    named_sums: dict[str, float] = field(default_factory=dict)  # likewise, of each named loss
    seconds: float = 0.0
    resumed_from_step: int = 0
    code_hash: str | None = None  # which is filled in as it is stored
    processes: int = 1  # the most that have shared it
    selected_under_mask: bool = False  # an earlier release's default, which the run no longer has

    @property
    def validations_since_best(self) -> int:
        return sum(row["val_auc"] is not None for row in self.epochs[self.epoch :])


class Trainer:
    """Trains a model, and leaves it as it was after the epoch that `train.select` prefers.

    `validate` returns `val_auc` and, if another figure selects, `val_h` or `val_loss`.

    It goes on from `start`, and the main process hands `save` a point to go on from. Every step
    reseeds from its own number, so such a point needs no random state. The point after the last
    step is marked as last; a training of more epochs can start from it.
    """

    def __init__(
        self,
        model: Model,
        validate: Callable[[], dict[str, float]],
        *,
        start: ResumePoint | None,
        save: Callable[[ResumePoint, bool], None],
        after_epoch: Callable[[History], None],
    ) -> None:
        self.method, self.config, self.seed = model.method, model.config, model.seed
        self.processes, self.validate = model.processes, validate
        self.save, self.after_epoch = save, after_epoch
        self.inputs = model.inputs(model.dataset.train, augment=self.config.train.augment)
        self.schedule = Schedule(self.config.train, len(model.dataset.train))
        self.optimiser = Optimiser(self.method, self.config.train, self.processes)
        self.history = History()
        self.best: State = {}
        self._saved_at = self._counted_to = time.monotonic()
        self._save_seconds = 0.0
        if start:
            self._resume(start)

    def fit(self) -> History:
        history, schedule = self.history, self.schedule
        history.processes = max(history.processes, self.processes.size)
        with progress("Training", schedule.total, "step", initial=history.step) as bar:
            while not self._is_over():
                self._train_epoch(history.step // schedule.per_epoch, bar)
        # A longer training would not validate the last epoch out of turn, so it starts from here.
        if schedule.can_be_extended and self.processes.is_main:
            self.save(self._resume_point(), True)
        if history.epochs[-1]["val_auc"] is None:
            self._validate()
        self.after_epoch(history)
        restore_state(self.method, self.best)
        self._count_time()
        return history

    def _is_over(self) -> bool:
        patience = self.config.train.patience
        out_of_patience = patience is not None and self.history.validations_since_best >= patience
        return out_of_patience or self.history.step >= self.schedule.total

    def _train_epoch(self, epoch: int, bar: Any) -> None:
        """Take the steps that are left of an epoch, counted from 0."""
        history, schedule = self.history, self.schedule
        first = epoch * schedule.per_epoch
        steps = draw_epoch(self.method, self.config.train, self.seed, epoch)
        steps = steps[: schedule.total - first]
        remaining = own_share(steps[history.step - first :], self.method, self.processes)
        self._set_mode(epoch + 1)
        # A CPU has finished a step when it returns, and processes wait for one another anyway.
        is_queued = self.method.device.type != "cpu" and self.processes.size == 1
        read_every = _QUEUED_STEPS if is_queued else 1
        unread: list[StepLoss] = []
        for batches in load_steps(remaining, self.inputs, self.method.task):
            seed_everything((derived_seed(self.seed, history.step) + self.processes.rank) % 2**32)
            self.optimiser.scale_lr(schedule.lr_factor(history.step))
            unread.append(self._step(batches))
            history.step += 1
            bar.update()
            ends_epoch = history.step == first + len(steps)
            if ends_epoch or len(unread) >= read_every or self._is_save_due(ends_epoch):
                bar.set_postfix(epoch=epoch + 1, loss=f"{self._count(unread):.3f}", refresh=False)
                unread.clear()
            if ends_epoch:
                self._end_epoch(epoch + 1, len(steps))
            due = self._is_save_due(ends_epoch)
            if due and not unread and not self._is_over() and self.processes.is_main:
                self._save()

    def _set_mode(self, epoch: int) -> None:
        first = self.config.train.eval_mode_from
        self.method.train(first is None or epoch < first)
        self.method.training = True  # its layers may be in evaluation mode, but it still trains

    def _step(self, batches: Sequence[Batch]) -> StepLoss:
        try:
            return self.optimiser.queue_step(batches)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            train, budget = self.config.train, self.method.backbone.compute.memory
            raise ResourceError(
                f"Training ran out of memory. Lower memory_gb, as to {budget / GB / 2:.2g}, or set "
                f"train.batch_size={max(train.batch_size // 2, 1)} "
                f"train.accumulate={2 * train.accumulate}."
            ) from None

    def _count(self, steps: Sequence[StepLoss]) -> float:
        """Add some steps' losses to the epoch's, and return the last one."""
        history = self.history
        for loss, named in map(self.optimiser.read, steps):
            history.loss_sum += loss
            for name, value in named.items():
                history.named_sums[name] = history.named_sums.get(name, 0.0) + value
        return loss

    def _is_save_due(self, ends_epoch: bool) -> bool:
        wait = self.config.checkpoint_seconds
        if ends_epoch:
            wait = min(wait, self._save_seconds / _SAVE_SHARE)
        return time.monotonic() - self._saved_at >= wait

    def _end_epoch(self, epoch: int, steps: int) -> None:
        history = self.history
        self.method.eval()
        seed_everything(derived_seed(self.seed, history.step))  # alike in every process
        self.method.end_epoch(epoch)
        row = {"epoch": epoch, "loss": history.loss_sum / steps, "val_auc": None}
        for name, total in history.named_sums.items():
            row[f"loss_{name}" if name in _OWN_COLUMNS else name] = total / steps
        history.epochs.append(row)
        history.loss_sum, history.named_sums = 0.0, {}
        if epoch % self.config.train.validate_every == 0:
            self._validate()
        if not self._is_over():
            self.after_epoch(history)

    def _validate(self) -> None:
        history, row = self.history, self.history.epochs[-1]
        row |= self.validate()
        if not history.epoch or self._merit(row) > self._merit(history.epochs[history.epoch - 1]):
            history.epoch, self.best = row["epoch"], trained_state(self.method)
        log.info(
            "Epoch %d/%d: loss %.3f, validation AUC %.1f",
            row["epoch"],
            self.schedule.epochs,
            row["loss"],
            100 * row["val_auc"],
        )

    def _merit(self, row: dict[str, Any]) -> float:
        select = self.config.train.select
        return -row["val_loss"] if select == "loss" else row[f"val_{select}"]

    def _count_time(self) -> None:
        now = time.monotonic()
        self.history.seconds += now - self._counted_to
        self._counted_to = now

    def _resume_point(self) -> ResumePoint:
        self._count_time()
        parts = {
            "now": trained_state(self.method),
            "best": self.best,
            "adam": self.optimiser.state(),  # format 1's name for the state of any optimiser
        }
        about = {"history": asdict(self.history), "scaler": self.optimiser.scaler.state_dict()}
        return ResumePoint(parts, about)

    def _save(self) -> None:
        self.save(self._resume_point(), False)
        self._saved_at = time.monotonic()
        self._save_seconds = self._saved_at - self._counted_to

    def _resume(self, point: ResumePoint) -> None:
        parts, about = point
        self.history = History(**about["history"])
        self.best = parts.get("best", {})
        restore_state(self.method, parts["now"])
        self.optimiser.restore(parts.get("adam", {}), self.history.step)
        self.optimiser.scaler.load_state_dict(about["scaler"])
        self.history.resumed_from_step = self.history.step
        log.info("Resuming from step %d of %d.", self.history.step, self.schedule.total)

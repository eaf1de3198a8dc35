"""Finds the training that a model need not do again, and keeps the training that it does."""

import csv
import io
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from czsl_bench.runs.plan import RunPlan
from czsl_bench.runtime.files import atomic_path, write_text
from czsl_bench.runtime.tensor_files import DamagedFile
from czsl_bench.training.checkpoints import (
    ForeignCheckpoint,
    ResumePoint,
    State,
    load_checkpoint,
    save_checkpoint,
)
from czsl_bench.training.loop import History

log = logging.getLogger("czsl_bench")


@dataclass(frozen=True)
class Trained:
    """The weights of the selected epoch, and how the training went."""

    state: State
    history: History
    earlier_seconds: float = 0.0  # of the training, that earlier commands spent


class Weights:
    """The stored weights of one model. `world` is None unless the method trains once per world."""

    def __init__(self, plan: RunPlan, world: str | None) -> None:
        self.plan, self.world, self.files = plan, world, plan.folder.model(world)
        self.owner = plan.identity.owner(world)

    def find(self) -> Trained | ResumePoint | None:
        """Return the trained model, or else the furthest point from which to train it."""
        files = self.files
        begun = self._trained(files.new_checkpoint) or self._own_resume_point()
        if begun or self.plan.folder.is_forced:
            return begun
        return (
            self._trained(files.checkpoint)
            or self._trained_alike()
            or self._trained_as_base()
            or self._shorter_run()
        )

    def _own_resume_point(self) -> ResumePoint | None:
        for path in self.files.resume_points():
            with _skipped_if_unusable(path):
                return ResumePoint.load(path, self.owner)
        return None

    def _trained(self, path: Path) -> Trained | None:
        if path.exists():
            with _skipped_if_unusable(path):
                state, about = load_checkpoint(path, self.owner)
                history = History(**about["history"])
                return Trained(state, history, history.seconds)
        return None

    def _finished(self) -> Iterator[tuple[Path, Trained]]:
        """Yield the models of the runs that differ from this one in evaluation alone."""
        for folder in [self.plan.folder, *self.plan.folder.neighbours()]:
            if folder.sources().get("training_hash") == self.owner["training_hash"]:
                path = folder.model(self.world).checkpoint
                trained = self._trained(path)
                if trained and trained.history.code_hash == self.plan.code_hash:
                    yield path, trained

    def _trained_alike(self) -> Trained | None:
        for path, trained in self._finished():
            _link_or_copy(path, self.files.new_checkpoint)
            return trained
        return None

    def _trained_as_base(self) -> Trained | None:
        base = self.plan.base
        for _, trained in Weights(base, self.world)._finished() if base else ():
            trained.history.code_hash = self.plan.code_hash
            self.keep(trained)
            return trained
        return None

    def _shorter_run(self) -> ResumePoint | None:
        """Return the last state of the longest run that differs only in having fewer epochs."""
        plan = self.plan
        shorter = [
            (sources["epochs"], folder.model(self.world).last_state, sources["training_hash"])
            for folder in plan.folder.neighbours()
            if (sources := folder.sources())
            and sources.get("hash_without_epochs") == plan.identity.hash_without_epochs
            and sources["epochs"] < plan.config.train.epochs
        ]
        for epochs, path, training_hash in sorted(shorter, reverse=True):
            with suppress(DamagedFile, ForeignCheckpoint):  # also if the user has deleted it
                point = ResumePoint.load(path, self.owner | {"training_hash": training_hash})
                if point.about["history"]["code_hash"] == plan.code_hash:
                    log.info("Continuing the finished run of %d epochs.", epochs)
                    return point
        return None

    def save(self, point: ResumePoint, is_last: bool) -> None:
        """Keep a state of the training, and the one before it in case this one is damaged."""
        if is_last:
            point.save(self.files.new_last_state, self.owner)
            return
        path = self.files.resume_point(point.about["history"]["step"])
        point.save(path, self.owner)
        points = self.files.resume_points()
        before = next((other for other in points if other < path), None)
        for other in set(points) - {path, before}:
            other.unlink()

    def keep(self, trained: Trained) -> None:
        about = {**self.owner, "history": asdict(trained.history)}
        save_checkpoint(self.files.new_checkpoint, trained.state, about)
        self.files.drop_resume_points()

    def keep_epochs(self, history: History) -> None:
        text = io.StringIO()
        columns = dict.fromkeys(key for row in history.epochs for key in row)
        writer = csv.DictWriter(text, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(history.epochs)
        write_text(self.files.new_epochs, text.getvalue())


@contextmanager
def _skipped_if_unusable(path: Path) -> Iterator[None]:
    try:
        yield
    except DamagedFile:
        log.warning("The checkpoint %s is damaged, and will not be used.", path)
    except ForeignCheckpoint:
        log.warning("The checkpoint %s is another run's, and will not be used.", path)


def _link_or_copy(source: Path, target: Path) -> None:
    with atomic_path(target) as temporary:
        try:
            os.link(source, temporary)
        except OSError:
            shutil.copyfile(source, temporary)

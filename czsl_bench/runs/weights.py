"""Finds the training that a model need not do again, and keeps the training that it does."""

import csv
import io
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from czsl_bench.errors import DataError
from czsl_bench.records import RELEASED, Record
from czsl_bench.runs.finding import is_made_by, locate
from czsl_bench.runs.folder import ModelFiles, RunFolder
from czsl_bench.runs.identity import Identity
from czsl_bench.runs.plan import RunPlan
from czsl_bench.runtime.files import write_text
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

_GAINED_A_MASK = "ut-zappos-rebuilt"  # its card named none while `backbone` was the default


@dataclass(frozen=True)
class Trained:
    """The weights of the selected epoch, and how the training went."""

    state: State
    history: History
    earlier_seconds: float = 0.0  # of the training, that earlier commands spent
    is_borrowed: bool = False  # from another run's folder


class Weights:
    """The stored weights of one model. `world` is None unless the method trains once per world."""

    def __init__(self, plan: RunPlan, world: str | None) -> None:
        self.plan, self.world, self.files = plan, world, plan.folder.model(world)
        self.owner = plan.identity.owner(world)

    def find(self) -> Trained | ResumePoint | None:
        """Return the trained model, or else the furthest point from which to train it."""
        files = self.files
        begun = self._trained(files.new_checkpoint, self.owner) or self._resumed(files, self.owner)
        if begun or self.plan.folder.is_forced:
            return begun
        return (
            self._trained(files.checkpoint, self.owner)
            or self._trained_elsewhere()
            or self._resumed_elsewhere()
            or self._shorter_run()
        )

    def _trained(self, path: Path, owner: Mapping[str, Any]) -> Trained | None:
        if path.exists():
            with _skipped_if_unusable(path):
                state, about = load_checkpoint(path, owner)
                if self._is_own_code(about):
                    history = History(**about["history"])
                    return Trained(state, history, history.seconds)
        return None

    def _resumed(self, files: ModelFiles, owner: Mapping[str, Any]) -> ResumePoint | None:
        for path in files.resume_points():
            with _skipped_if_unusable(path):
                point = ResumePoint.load(path, owner)
                return point if self._is_own_code(point.about) else None
        return None

    def _is_own_code(self, about: Mapping[str, Any]) -> bool:
        """Earlier releases left the code out of a run's hash, and named it in the history."""
        return self.plan.code.hash in (RELEASED, about["history"]["code_hash"])

    def _alike(self) -> list[Identity]:
        """Return the names under which this training may be stored, by any release."""
        identity = self.plan.identity
        if self.world == "open":  # the mask has a say in this model's training
            return identity.spellings()
        return identity.spellings() + identity.with_earlier_mask().spellings()

    def _neighbours(self) -> Iterator[tuple[RunFolder, dict[str, Any]]]:
        """Yield the runs that could have trained this model, with their sources."""
        for folder in self.plan.folder.neighbours():
            with suppress(DataError):
                record = folder.record(Record)
                if not folder.is_forced and (not record or is_made_by(record, self.plan.identity)):
                    yield folder, folder.sources()

    def _finished(self, forms: list[Identity]) -> Trained | None:
        """Return the model of a finished run that has the training hash of one of `forms`."""
        owners = {form.training_hash: form.owner(self.world) for form in forms}
        for folder, sources in self._neighbours():
            owner = owners.get(sources.get("training_hash", ""))
            if owner and (trained := self._trained(folder.model(self.world).checkpoint, owner)):
                return trained
        return None

    def _trained_elsewhere(self) -> Trained | None:
        """Return the model of a run that differs in evaluation alone, or of the base method."""
        trained = self._finished(self._alike()) or self._under_earlier_mask()
        if not trained and self.plan.base:
            base = Weights(self.plan.base, self.world)
            trained = base._finished(base._alike())
        return trained and replace(trained, is_borrowed=True)

    def _under_earlier_mask(self) -> Trained | None:
        """Return a built-in open-world model of a release whose default mask was `backbone`.

        No built-in method trains on the mask, so it had a say only in the choice of the epoch.
        """
        plan = self.plan
        by_card = plan.dataset.name == _GAINED_A_MASK and "eval.feasibility" not in plan.overrides
        is_same_command = plan.config.eval.feasibility == "none" or by_card
        if self.world != "open" or plan.code.hash != RELEASED or not is_same_command:
            return None
        trained = self._finished(plan.identity.with_earlier_mask().spellings())
        if not trained or trained.history.code_hash == RELEASED:
            return None  # today's runs have that mask only if it was asked for
        trained.history.selected_under_mask = not plan.schedule.validates_once
        return trained

    def _resumed_elsewhere(self) -> ResumePoint | None:
        """Return the state of this run, if an earlier release left it under another hash."""
        forms = {locate(self.plan.out, form): form for form in self._alike()}
        for folder, _ in self._neighbours():
            if folder in forms:
                owner = forms[folder].owner(self.world)
                if point := self._resumed(folder.model(self.world), owner):
                    return point
        return None

    def _shorter_run(self) -> ResumePoint | None:
        """Return the last state of the longest run that differs only in having fewer epochs."""
        hashes = {form.hash_without_epochs for form in self._alike()}
        shorter = [
            (sources["epochs"], folder.model(self.world).last_state, sources["training_hash"])
            for folder, sources in self._neighbours()
            if sources.get("hash_without_epochs") in hashes
            and sources["epochs"] < self.plan.config.train.epochs
        ]
        for epochs, path, training_hash in sorted(shorter, reverse=True):
            with suppress(DamagedFile, ForeignCheckpoint):  # also if the user has deleted it
                point = ResumePoint.load(path, self.owner | {"training_hash": training_hash})
                if self._is_own_code(point.about):
                    log.info("Continuing the finished run of %d epochs.", epochs)
                    return point
        return None

    def save(self, point: ResumePoint, is_last: bool) -> None:
        """Keep a state of the training, and the one before it in case this one is damaged."""
        point.about["history"]["code_hash"] = self.plan.code.hash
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
        history = asdict(trained.history) | {"code_hash": self.plan.code.hash}
        save_checkpoint(self.files.new_checkpoint, trained.state, self.owner | {"history": history})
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

"""The checkpoints and curves of one model in a run's folder."""

import csv
import io
import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from czsl_bench.records import SOURCES_FILE
from czsl_bench.runs.files import (
    checkpoint_name,
    epochs_name,
    initial_name,
    last_state_name,
    world_suffix,
)
from czsl_bench.runs.init_from import SourceRun
from czsl_bench.runs.plan import RunPlan
from czsl_bench.runtime.files import atomic_path, write_text
from czsl_bench.runtime.tensor_files import DamagedFile
from czsl_bench.training.checkpoints import (
    ForeignCheckpoint,
    ResumePoint,
    ResumePoints,
    State,
    load_checkpoint,
    save_checkpoint,
)
from czsl_bench.training.loop import History

log = logging.getLogger("czsl_bench")


class ModelFiles:
    """`world` is None unless the method trains once per world.

    With `reuse`, training that a finished run has done already is not done again.
    """

    def __init__(self, plan: RunPlan, world: str | None, *, reuse: bool) -> None:
        self.plan, self.world, self.reuse, self.folder = plan, world, reuse, plan.folder
        self._model = {"method": plan.method.spec.name, "seed": plan.seed, "world": world}
        self._owner = self._model | {"training_hash": plan.training_hash}
        stem = self.folder / f"unfinished{world_suffix(world)}"
        self.resume_points = ResumePoints(stem, self._owner, self._shorter_run)
        # A trained model waits here, so that a failed rerun leaves the old record its checkpoint.
        self._pending = self.folder / f"unfinished-{checkpoint_name(world)}"
        self._pending_epochs = self.folder / f"unfinished-{epochs_name(world)}"

    def keep_epochs(self, history: History) -> None:
        """Show the curves of a training that is under way."""
        write_text(self._pending_epochs, _epochs_csv(history))

    def keep_trained(self, state: State, history: History) -> None:
        save_checkpoint(self._pending, state, {**self._owner, "history": asdict(history)})
        self.resume_points.clear()

    def find_trained(self) -> tuple[State, History] | None:
        """Return this run's trained model, or that of a run which differs only in evaluation."""
        candidates = [self._pending]
        if self.reuse and not self.resume_points.exist():
            candidates += [self.folder / checkpoint_name(self.world), *self._trained_alike()]
        for path, state, history in self._readable(candidates):
            if path.parent != self.folder:
                if history.code_hash != self.plan.code_hash:
                    continue
                _link_or_copy(path, self._pending)
            return state, history
        return None

    def find_finished(self) -> tuple[State, History] | None:
        """Return the model of a finished run that trained as this one would. Writes nothing."""
        for _, state, history in self._readable(self._trained_alike()):
            if history.code_hash == self.plan.code_hash:
                return state, history
        return None

    def _trained_alike(self) -> Iterator[Path]:
        for folder, sources in self._finished_neighbours():
            if sources.get("training_hash") == self.plan.training_hash:
                yield folder / checkpoint_name(self.world)

    def _readable(self, paths: Iterable[Path]) -> Iterator[tuple[Path, State, History]]:
        for path in filter(Path.exists, paths):
            try:
                state, about = load_checkpoint(path, self._owner)
            except DamagedFile:
                log.warning("The checkpoint %s is damaged, and will not be used.", path)
            except ForeignCheckpoint:
                log.warning("The checkpoint %s is another run's, and will not be used.", path)
            else:
                yield path, state, History(**about["history"])

    def _shorter_run(self) -> ResumePoint | None:
        """Return the last state of the longest run that differs only in having fewer epochs."""
        plan = self.plan
        shorter = [
            (sources["epochs"], folder / last_state_name(self.world), sources["training_hash"])
            for folder, sources in self._finished_neighbours()
            if sources.get("hash_without_epochs") == plan.hash_without_epochs
            and sources["epochs"] < plan.config.train.epochs
        ]
        for epochs, path, training_hash in sorted(shorter, reverse=True) if self.reuse else ():
            with suppress(DamagedFile, ForeignCheckpoint):  # also if the user has deleted it
                point = ResumePoint.load(path, self._model | {"training_hash": training_hash})
                if point.about["history"]["code_hash"] == plan.code_hash:
                    log.info("Continuing the finished run of %d epochs.", epochs)
                    return point
        return None

    def _finished_neighbours(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        """Yield the folder and sources of each run of this method, backbone, dataset and seed."""
        for path in sorted(self.folder.parent.glob(f"*-seed{self.plan.seed}/{SOURCES_FILE}")):
            try:
                sources = dict(json.loads(path.read_bytes()))
            except (OSError, ValueError, TypeError):
                continue
            yield path.parent, sources

    def finish(self, history: History) -> None:
        """Give the model's files their final names."""
        self.resume_points.clear()
        if history.epochs:
            write_text(self.folder / epochs_name(self.world), _epochs_csv(history))
        self._pending_epochs.unlink(missing_ok=True)
        if init_from := self.plan.config.train.init_from:
            state = SourceRun.open(init_from).state(self.world)
            save_checkpoint(self.folder / initial_name(self.world), state, {})
        if self.resume_points.last.exists():
            self.resume_points.last.replace(self.folder / last_state_name(self.world))
        if self._pending.exists():
            self._pending.replace(self.folder / checkpoint_name(self.world))


def _epochs_csv(history: History) -> str:
    text = io.StringIO()
    columns = dict.fromkeys(key for row in history.epochs for key in row)
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows(history.epochs)
    return text.getvalue()


def _link_or_copy(source: Path, target: Path) -> None:
    with atomic_path(target) as temporary:
        try:
            os.link(source, temporary)
        except OSError:
            shutil.copyfile(source, temporary)

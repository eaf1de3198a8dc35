"""A run's folder: the name of every file in it, its lock and its state. It needs no torch.

The record is written last, so a folder that has one, and nothing unfinished, is finished.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from czsl_bench.errors import DataError
from czsl_bench.records import (
    RECORD_FILE,
    SOURCES_FILE,
    Record,
    RunRecord,
    read_record,
    write_record,
)
from czsl_bench.runtime.files import write_text, writing_to

RunState = Literal["finished", "forced", "failed", "interrupted", "damaged"]

_FINISHING = ".finishing"  # while it exists, the other files may not be the record's
_FORCED = ".forced"  # the run is to be trained again
_RERUNNING = "unfinished-forced"  # that training has begun
_FAILURE = "failure.txt"


class ModelFiles:
    """The files of one model. `world` is None unless the method trains once per world.

    A new file has its own name until the run finishes, so that a failed rerun loses nothing.
    The .st files are safetensors too, which a user's glob for checkpoints should not find.
    """

    def __init__(self, folder: Path, world: str | None) -> None:
        self.suffix = suffix = f"-{world}" if world else ""
        self.checkpoint = folder / f"checkpoint{suffix}.safetensors"
        self.epochs = folder / f"epochs{suffix}.csv"
        self.initial = folder / f"initial{suffix}.st"
        self.last_state = folder / f"last-state{suffix}.st"
        self.new_checkpoint = folder / f"unfinished-{self.checkpoint.name}"
        self.new_epochs = folder / f"unfinished-{self.epochs.name}"
        self.new_last_state = folder / f"unfinished{suffix}-last.safetensors"
        self._folder = folder

    def resume_point(self, step: int) -> Path:
        return self._folder / f"unfinished{self.suffix}-step{step:09d}.safetensors"

    def resume_points(self) -> list[Path]:
        """Return the saved states of an unfinished training, the newest first."""
        return sorted(self._folder.glob(f"unfinished{self.suffix}-step*.safetensors"), reverse=True)

    def drop_resume_points(self) -> None:
        for path in self.resume_points():
            path.unlink()

    def finish(self) -> None:
        """Give the new files their final names."""
        self.drop_resume_points()
        for new, final in (
            (self.new_epochs, self.epochs),
            (self.new_last_state, self.last_state),
            (self.new_checkpoint, self.checkpoint),
        ):
            with suppress(FileNotFoundError):
                new.replace(final)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def record_file(self) -> Path:
        return self.path / RECORD_FILE

    @property
    def labels(self) -> Path:
        return self.path / "labels.st"

    @property
    def code(self) -> Path:
        """The folder for copies of the source files that czsl-bench did not ship."""
        return self.path / "code"

    def images(self, world: str) -> Path:
        return self.path / f"images-{world}.npz"

    def model(self, world: str | None) -> ModelFiles:
        return ModelFiles(self.path, world)

    def neighbours(self) -> list[RunFolder]:
        """Return the runs of this dataset, backbone, method and seed, with this one."""
        seed = self.path.name.rpartition("-")[2]
        return [RunFolder(path) for path in sorted(self.path.parent.glob(f"*-{seed}"))]

    def record(self, schema: type[Record] = RunRecord) -> Record | None:
        return read_record(self.record_file, schema) if self._has(RECORD_FILE) else None

    def sources(self) -> dict[str, Any]:
        """Return where the run's inputs were, and what lets other runs use its model, if known."""
        try:
            return dict(json.loads((self.path / SOURCES_FILE).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def write_sources(self, sources: Mapping[str, Any]) -> None:
        write_text(self.path / SOURCES_FILE, json.dumps(sources, indent=2) + "\n")

    def state(self) -> RunState:
        """Say how the last command left the folder."""
        try:
            record = self.record(Record)
        except DataError:
            return "damaged"
        if self._has(_FORCED):
            return "forced"
        if record and not self.is_half_rewritten and not any(self.path.glob("unfinished*")):
            return "finished"
        return "failed" if self._has(_FAILURE) else "interrupted"

    @property
    def is_half_rewritten(self) -> bool:
        return self._has(_FINISHING)

    def has_weights(self) -> bool:
        return any(self.path.glob("*.safetensors"))

    def _has(self, *names: str) -> bool:
        return any((self.path / name).exists() for name in names)

    def lock(self) -> FileLock:
        """Return the lock that a command holds while it writes here."""
        return FileLock(self.path / ".lock")

    def acquire(self, lock: FileLock, seconds: float) -> bool:
        """Wait so long for the lock, and then clear away what an earlier command left."""
        with writing_to(self.path), suppress(Timeout):
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(seconds)
            for leftover in self.path.glob(".*tmp*"):  # of a process that was killed
                leftover.unlink()
            (self.path / _FAILURE).unlink(missing_ok=True)
            if self._has(_FORCED):  # from here on, a forced run resumes like any other
                for path in self.path.glob("unfinished*"):
                    path.unlink()
                (self.path / _FORCED).replace(self.path / _RERUNNING)
        return lock.is_locked

    def is_running(self) -> bool:
        lock = self.lock()
        try:
            if Path(lock.lock_file).exists():
                lock.acquire(timeout=0)
                lock.release()
        except OSError as error:  # any other is a read-only disk, on which nothing can be running
            return isinstance(error, Timeout)
        return False

    def force(self) -> None:
        """Mark the run to be trained again, by whichever command or job reaches it next."""
        write_text(self.path / _FORCED, "")

    @property
    def is_forced(self) -> bool:
        return self._has(_FORCED, _RERUNNING)

    def failure(self) -> str:
        return (self.path / _FAILURE).read_text(encoding="utf-8").strip()

    def note_failure(self, error: Exception) -> None:
        """Leave the message for `list runs`, if the folder can take it."""
        with suppress(OSError):
            (self.path / _FAILURE).write_text(f"{error}\n", encoding="utf-8")

    @contextmanager
    def amending(self) -> Iterator[dict[str, Any]]:
        """Yield the fields of the run's record for a later command to add to, and write them."""
        with writing_to(self.path), self.lock():
            fields = read_record(self.record_file).as_dict()
            yield fields
            write_record(self.record_file, fields)

    @contextmanager
    def finishing(self, record: Record, models: Iterable[ModelFiles]) -> Iterator[None]:
        """Let the caller write the files that go with `record`, and then write that."""
        write_text(self.path / _FINISHING, "")
        yield
        if self._has(_RERUNNING):
            self.record_file.unlink(missing_ok=True)  # it is not the new model's
            (self.path / _RERUNNING).unlink()
        for files in models:
            files.finish()
        write_record(self.record_file, record.as_dict())
        (self.path / _FINISHING).unlink()


def run_folder(
    out: Path, dataset: str, backbone: str, method: str, config_hash: str, seed: int
) -> RunFolder:
    names = map(folder_name, (dataset, backbone, method))
    return RunFolder(out.joinpath(*names, f"{config_hash}-seed{seed}"))


def folder_name(name: str) -> str:
    return re.sub(r"[^\w.+@-]", "_", name)

"""A run's folder: the name of every file in it, its lock and its state. It needs no torch.

The record is written last, so a folder that has one, and nothing unfinished, is finished.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from filelock import FileLock, Timeout

from czsl_bench.config import EXECUTION_KEYS, flatten
from czsl_bench.errors import ConfigError, DataError
from czsl_bench.records import (
    RECORD_FILE,
    SOURCES_FILE,
    Record,
    RunRecord,
    read_record,
    write_record,
)
from czsl_bench.runtime.files import reading, user_path, write_text, writing_to

if TYPE_CHECKING:
    from czsl_bench.runs.identity import Identity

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
        if record and not self._has(_FINISHING) and not any(self.path.glob("unfinished*")):
            return "finished"
        return "failed" if self._has(_FAILURE) else "interrupted"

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

    def note_tuning(self, tuning: Mapping[str, Any]) -> None:
        """Add to the run's record, if it has one, which search chose its settings."""
        if record := self.record():
            with writing_to(self.path), self.lock():
                record = self.record() or record
                write_record(self.record_file, record.with_tuning(tuning).as_dict())

    def note_profile(self, parameters: int, gflops: dict[str, float]) -> None:
        """Add to the run's record what `profile` counted."""
        with writing_to(self.path), self.lock():
            record = read_record(self.record_file).as_dict()
            gflops = record.get("profile", {}).get("gflops", {}) | gflops
            record["profile"] = {"parameters": parameters, "gflops": gflops}
            write_record(self.record_file, record)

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


def locate(out: Path, identity: Identity) -> RunFolder:
    names = identity.dataset, identity.backbone, identity.method
    return run_folder(out, *names, identity.config_hash, identity.seed)


def as_stored(out: Path, identity: Identity) -> Identity:
    """Return the identity that the run has in `out`.

    An experiment that an earlier release stored keeps its hash, which lacks the code or a plugin
    backbone's weights, as long as its records state the same of both.
    """
    today, *earlier = identity.spellings()
    if not earlier or locate(out, today).path.exists():
        return today
    for form in earlier:
        own = locate(out, form)
        seeds = (
            [own.path]
            if own.record_file.exists()
            else own.path.parent.glob(f"{form.config_hash}-*")
        )
        for path in seeds:
            with suppress(DataError):
                if is_made_by(read_record(path / RECORD_FILE), identity):
                    return form
    return today


def is_made_by(record: Record, identity: Identity) -> bool:
    """Say whether a record states the code and the backbone's weights of `identity`."""
    weights = {record.backbone_hash, identity.backbone_hash} - {None}
    return record.code == identity.code_hash and len(weights) < 2


def find_records(run: str | Path) -> list[Path]:
    """Return the record of a run, given it or its folder, or else every record under a folder."""
    path = user_path(run)
    path = path.parent if path.name == RECORD_FILE else path
    own = path / RECORD_FILE
    with reading(path):
        found = [own] if own.is_file() else sorted(path.glob(f"**/{RECORD_FILE}"))
    if not found:
        raise DataError(
            f"{path} is not the folder of a finished run. Give one that holds {RECORD_FILE}; "
            "`czsl-bench list runs` shows them."
        )
    return found


def find_run_folder(run: str | Path) -> Path:
    """Return a finished run's folder, given it, its record, or a folder that holds no other run."""
    found = find_records(run)
    if len(found) > 1:
        found = without_superseded({path: read_record(path) for path in found})
    return only_run(run, found)


def only_run(given: str | Path, found: list[Path]) -> Path:
    """Return the folder of the one record that was found under `given`."""
    if len(found) > 1:
        raise ConfigError(f"{given} holds {len(found)} runs. Name one, such as {found[0].parent}.")
    if found[0].with_name(_FINISHING).exists():
        raise DataError(f"{found[0].parent} is half rewritten. Repeat its `run` command first.")
    return found[0].parent


def without_superseded(
    records: Mapping[Path, Record], *, keep_first_scoring: bool = False
) -> list[Path]:
    """Leave out what repeating a command has left behind.

    That is the runs of a method's earlier code, and one of two scorings of a model: the first had
    an earlier release's default mask, and the second has today's.
    """
    method = attrgetter("method", "backbone", "external")
    by_age = sorted(records.values(), key=lambda record: (record.started or "", record.code or ""))
    newest = {method(record): record.code for record in by_age}
    kept = {
        path: record for path, record in records.items() if record.code == newest[method(record)]
    }
    twins = [
        (first, second)
        for first in kept
        for second in kept
        if _is_scored_again(kept[first], kept[second])
    ]
    left_out = {second if keep_first_scoring else first for first, second in twins}
    return [path for path in kept if path not in left_out]


def _is_scored_again(first: Record, second: Record) -> bool:
    """Say whether two runs differ only in that the first has an earlier release's default mask."""
    run = attrgetter("method", "method_version", "seed", "split_hash", "content_hash")
    if first.started or run(first) != run(second):
        return False
    before, now = (dict(flatten(record.as_dict()["config"])) for record in (first, second))
    # A key that the first lacks was added later, and counts only if it was set.
    keys = (before.keys() | second.recipe.changes.keys()) - EXECUTION_KEYS
    differing = {key: before.get(key) for key in keys if before.get(key) != now.get(key)}
    is_default = second.recipe.changes.get("eval.feasibility", "none") == "none"
    return is_default and differing == {"eval.feasibility": "backbone"}

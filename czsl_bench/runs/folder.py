"""The files of one run. The record is written last, so a folder that has one is finished."""

import csv
import io
import json
import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from czsl_bench.config import as_dotted
from czsl_bench.data.layout import Dataset
from czsl_bench.evaluation import Evaluation
from czsl_bench.records import RECORD_FILE, SOURCES_FILE, RunRecord, read_record, write_record
from czsl_bench.runs.plan import RunPlan
from czsl_bench.runtime.distributed import Processes
from czsl_bench.runtime.files import atomic_path, split_file, write_text, writing_to
from czsl_bench.runtime.tensor_files import DamagedFile
from czsl_bench.training.checkpoints import ResumePoints, State, load_checkpoint, save_checkpoint
from czsl_bench.training.loop import History

log = logging.getLogger("czsl_bench")

FINISHING_FILE = ".finishing"  # while it exists, the other files may not be the record's
_TO_RERUN, _RERUNNING = ".forced", "unfinished-forced"


def checkpoint_name(world: str | None) -> str:
    """`world` is None unless the method trains once per world."""
    return f"checkpoint{_suffix(world)}.safetensors"


def images_name(world: str) -> str:
    return f"images-{world}.npz"


def write_per_image(path: Path, dataset: Dataset, test: Evaluation, bias: float | None) -> None:
    """Save each test image's result. `bias` is validation's `exact` one, if there is any."""
    arrays: dict[str, Any] = {
        "breakpoints": test.breakpoints,
        "seen": test.seen,
        "labels": dataset.test.labels.numpy(),
        "attrs": dataset.attrs,
        "objs": dataset.objs,
        "image_hashes": np.array(dataset.test.content_hashes, "S16"),  # the first 16 digits
    }
    if bias is not None:
        arrays["predicted"] = test.predictions(bias)
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)


def _epochs_name(world: str | None) -> str:
    return f"epochs{_suffix(world)}.csv"


def _suffix(world: str | None) -> str:
    return f"-{world}" if world else ""


class RunFolder:
    def __init__(self, plan: RunPlan) -> None:
        self.plan, self.path = plan, plan.folder

    @contextmanager
    def locked(self, processes: Processes) -> Iterator[None]:
        """Lock the run's folder. If another command holds the lock, wait for it."""
        lock = FileLock(self.path / ".lock")

        def taken(seconds: float) -> bool:
            with writing_to(self.path), suppress(Timeout):
                self.path.mkdir(parents=True, exist_ok=True)
                lock.acquire(seconds)
                for leftover in self.path.glob(".*tmp*"):  # of a process that was killed
                    leftover.unlink()
            return lock.is_locked

        try:
            if not processes.run_on_main(lambda: taken(0)):
                log.info("Another command is running %s; waiting for it.", self.plan.label)
                while not processes.run_on_main(lambda: taken(10)):
                    pass  # short waits keep the other processes within their timeout
            yield
        finally:
            lock.release()

    def record(self) -> dict[str, Any] | None:
        path = self.path / RECORD_FILE
        return read_record(path, RunRecord) if path.exists() else None

    def resume_points(self, world: str | None) -> ResumePoints:
        return ResumePoints(self.path / f"unfinished{_suffix(world)}")

    def has_unfinished(self) -> bool:
        return any(self.path.glob("unfinished*")) or self._has(FINISHING_FILE, _TO_RERUN)

    def has_progress(self) -> bool:
        kept = "unfinished*.safetensors" if self.is_forced else "*.safetensors"
        return not self._has(_TO_RERUN) and any(self.path.glob(kept))

    def _has(self, *names: str) -> bool:
        return any((self.path / name).exists() for name in names)

    def force(self) -> None:
        """Mark the run to be trained again, by whichever command or job reaches it next."""
        with writing_to(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / _TO_RERUN).touch()

    @property
    def is_forced(self) -> bool:
        return self._has(_TO_RERUN, _RERUNNING)

    def start_over_if_forced(self) -> None:
        """Drop earlier progress once, so that a forced run resumes like any other."""
        if self._has(_TO_RERUN):
            for path in self.path.glob("unfinished*"):
                path.unlink()
            (self.path / _TO_RERUN).replace(self.path / _RERUNNING)

    def keep_epochs(self, world: str | None, history: History) -> None:
        """Show the curves of a training that is under way."""
        write_text(self.path / f"unfinished-{_epochs_name(world)}", _epochs_csv(history))

    def _pending(self, world: str | None) -> Path:
        """A trained model waits here, so a failed rerun leaves the old record its checkpoint."""
        return self.path / f"unfinished-{checkpoint_name(world)}"

    def keep_trained(self, world: str | None, state: State, history: History) -> None:
        about = {"training_hash": self.plan.training_hash, "history": asdict(history)}
        save_checkpoint(self._pending(world), state, about)
        self.resume_points(world).clear()

    def find_trained(self, world: str | None, *, reuse: bool) -> tuple[State, History] | None:
        """Return this run's trained model or, with `reuse`, that of one which trained alike."""
        own = self.path / checkpoint_name(world)
        candidates = [self._pending(world)]
        if reuse and not self.resume_points(world).exist():
            candidates += [own, *(other / own.name for other in self._trained_alike())]
        for path in filter(Path.exists, candidates):
            try:
                state, about = load_checkpoint(path)
            except DamagedFile:
                log.warning("The checkpoint %s is damaged, and will not be used.", path)
                continue
            if path.parent != self.path:
                if about["history"].get("code_hash") != self.plan.code_hash:
                    continue
                _link_or_copy(path, self._pending(world))
            return state, History(**about["history"])
        return None

    def _trained_alike(self) -> Iterator[Path]:
        """Yield the folders of runs that differ from this one only in their evaluation."""
        for sources in sorted(self.path.parent.glob(f"*-seed{self.plan.seed}/{SOURCES_FILE}")):
            if self.plan.training_hash in sources.read_text(encoding="utf-8", errors="replace"):
                yield sources.parent

    def finish(
        self,
        record: Mapping[str, Any],
        histories: Mapping[str | None, History],
        tests: Mapping[str, Evaluation],
    ) -> None:
        write_text(self.path / FINISHING_FILE, "")
        for world, history in histories.items():
            self.resume_points(world).clear()
            write_text(self.path / _epochs_name(world), _epochs_csv(history))
            (self.path / f"unfinished-{_epochs_name(world)}").unlink(missing_ok=True)
        for world, test in tests.items():
            bias = record["selection"][world]["bias"]["exact"]
            write_per_image(self.path / images_name(world), self.plan.dataset, test, bias)
        write_text(self.path / SOURCES_FILE, json.dumps(self._sources(), indent=2) + "\n")
        if self._has(_RERUNNING):
            (self.path / RECORD_FILE).unlink(missing_ok=True)  # it is not the new model's
            (self.path / _RERUNNING).unlink()
        for world in histories:
            if self._pending(world).exists():
                self._pending(world).replace(self.path / checkpoint_name(world))
        write_record(self.path / RECORD_FILE, record)
        (self.path / FINISHING_FILE).unlink()

    def _sources(self) -> dict[str, Any]:
        """Where the run's inputs were on this machine, which the record leaves out."""
        settings = as_dotted(self.plan.config).items()
        split = {key: split_file(str(v)) for key, v in settings if isinstance(v, str | Path)}
        return {
            "dataset": str(self.plan.dataset.folder.resolve()),
            "files": {
                key: f"{start}{path.resolve()}" for key, (start, path) in split.items() if path
            },
            "training_hash": self.plan.training_hash,
        }


def _epochs_csv(history: History) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, ["epoch", "loss", "val_auc"], lineterminator="\n")
    writer.writeheader()
    writer.writerows(history.epochs)
    return text.getvalue()


def _link_or_copy(source: Path, target: Path) -> None:
    with atomic_path(target) as temporary:
        try:
            os.link(source, temporary)
        except OSError:
            shutil.copyfile(source, temporary)

"""The files of one run. The record is written last, so a folder that has one is finished."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from czsl_bench.data.layout import Dataset
from czsl_bench.evaluation import Evaluation
from czsl_bench.records import RECORD_FILE, SOURCES_FILE, RunRecord, read_record, write_record
from czsl_bench.runs.experiment import Outcome
from czsl_bench.runs.files import (
    FAILURE_FILE,
    FINISHING_FILE,
    FORCED_FILE,
    LABELS_FILE,
    LOCK_FILE,
    RERUNNING_FILE,
    has_unfinished,
    images_name,
)
from czsl_bench.runs.labels import save_labels
from czsl_bench.runs.plan import RunPlan
from czsl_bench.runs.sources import named_files
from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes
from czsl_bench.runtime.files import atomic_path, write_text, writing_to

log = logging.getLogger("czsl_bench")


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


class RunFolder:
    def __init__(self, plan: RunPlan) -> None:
        self.plan, self.path = plan, plan.folder

    @contextmanager
    def locked(self, processes: Processes) -> Iterator[None]:
        """Lock the run's folder. If another command holds the lock, wait for it."""
        lock = FileLock(self.path / LOCK_FILE)

        def taken(seconds: float) -> bool:
            with writing_to(self.path), suppress(Timeout):
                self.path.mkdir(parents=True, exist_ok=True)
                lock.acquire(seconds)
                for leftover in self.path.glob(".*tmp*"):  # of a process that was killed
                    leftover.unlink()
                (self.path / FAILURE_FILE).unlink(missing_ok=True)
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

    def has_unfinished(self) -> bool:
        return has_unfinished(self.path)

    def has_progress(self) -> bool:
        kept = "unfinished*.safetensors" if self.is_forced else "*.safetensors"
        return not self._has(FORCED_FILE) and any(self.path.glob(kept))

    def _has(self, *names: str) -> bool:
        return any((self.path / name).exists() for name in names)

    def force(self) -> None:
        """Mark the run to be trained again, by whichever command or job reaches it next."""
        with writing_to(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / FORCED_FILE).touch()

    @property
    def is_forced(self) -> bool:
        return self._has(FORCED_FILE, RERUNNING_FILE)

    def start_over_if_forced(self) -> None:
        """Drop earlier progress once, so that a forced run resumes like any other."""
        if self._has(FORCED_FILE):
            for path in self.path.glob("unfinished*"):
                path.unlink()
            (self.path / FORCED_FILE).replace(self.path / RERUNNING_FILE)

    def note_tuning(self, tuning: Mapping[str, Any]) -> None:
        """Add to the run's record, if it has one, which search chose its settings."""
        if not self._has(RECORD_FILE):
            return
        with self.locked(SINGLE_PROCESS):
            record = read_record(self.path / RECORD_FILE, RunRecord)
            write_record(self.path / RECORD_FILE, record | {"tuning": dict(tuning)})

    def note_failure(self, error: Exception) -> None:
        """Leave the message for `list runs`, if the folder can take it."""
        with suppress(OSError):
            (self.path / FAILURE_FILE).write_text(f"{error}\n", encoding="utf-8")

    def finish(self, record: Mapping[str, Any], outcomes: Sequence[Outcome]) -> None:
        plan = self.plan
        write_text(self.path / FINISHING_FILE, "")
        for outcome in outcomes:
            for result in outcome.results:
                path, bias = self.path / images_name(result.setting.world), result.val.bias["exact"]
                write_per_image(path, plan.dataset, result.test, bias)
        save_labels(
            self.path / LABELS_FILE,
            outcomes[-1].dataset,
            outcomes[-1].feasibility,  # the open world comes last
            plan.config_hash,
        )
        write_text(self.path / SOURCES_FILE, json.dumps(self._sources(), indent=2) + "\n")
        if self._has(RERUNNING_FILE):
            (self.path / RECORD_FILE).unlink(missing_ok=True)  # it is not the new model's
            (self.path / RERUNNING_FILE).unlink()
        for outcome in outcomes:
            outcome.files.finish(outcome.history)
        write_record(self.path / RECORD_FILE, record)
        (self.path / FINISHING_FILE).unlink()

    def _sources(self) -> dict[str, Any]:
        """Where the run's inputs were on this machine, and what lets other runs reuse its model."""
        plan = self.plan
        metadata = plan.dataset.folder / Path(plan.dataset_source).name  # if it chose one split
        return {
            "dataset": str((metadata if metadata.is_file() else plan.dataset.folder).resolve()),
            "files": named_files(plan.config),
            "training_hash": plan.training_hash,
            "hash_without_epochs": plan.hash_without_epochs,
            "epochs": plan.config.train.epochs,
        }

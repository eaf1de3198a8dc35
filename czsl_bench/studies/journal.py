"""Optuna's journal file, which here survives a full disk or a kill in the middle of a line."""

import json
import logging
import os
from pathlib import Path
from typing import Any, cast

from filelock import FileLock
from optuna.storages.journal import JournalFileBackend

from czsl_bench.runtime.files import writing_to

log = logging.getLogger("czsl_bench")


class Journal(JournalFileBackend):
    def __init__(self, path: Path) -> None:
        self.path = path
        # The system frees this lock when a worker dies. Optuna's own would block the rest for 30 s.
        self.lock = cast(Any, FileLock(path.with_name(".journal.lock")))
        with writing_to(path), self.lock:
            super().__init__(str(path), self.lock)
            self._drop_torn_end()

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        with writing_to(self.path), self.lock:
            if not self._ends_with_a_whole_line():  # another worker was cut off as it wrote
                self._drop_torn_end()
            super().append_logs(logs)

    def _ends_with_a_whole_line(self) -> bool:
        with self.path.open("rb") as file:
            file.seek(max(self.path.stat().st_size - 1, 0))
            return file.read() in (b"", b"\n")

    def _drop_torn_end(self) -> None:
        """Cut the file at its first torn line, since each line builds on those before it."""
        whole = 0
        for line in self.path.read_bytes().splitlines(keepends=True):
            if not _is_whole(line):
                log.warning("%s ends in a torn line. The trial that it cuts runs again.", self.path)
                os.truncate(self.path, whole)
                return
            whole += len(line)


def _is_whole(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return line.endswith(b"\n")

"""Finds the result records in folders and files."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from czsl_bench.errors import DataError
from czsl_bench.records import RECORD_FILE, SOURCES_FILE, Record, parse_record, read_json
from czsl_bench.reporting.groups import group_by

log = logging.getLogger("czsl_bench")


def collect(paths: Iterable[Path], *, strict: bool = False) -> list[tuple[str, Record]]:
    """Return each record with the place that it came from.

    A bad file found in a folder is named in a warning and left out, and JSON of another kind is
    passed over. With `strict`, or in a file that was itself asked for, both are errors.
    """
    found: list[tuple[str, Record]] = []
    for path in paths:
        if not os.path.isdir(path):  # noqa: PTH112  Path.is_dir raises where it may not look
            found += _records(read_json(path), path)
            continue
        own = list(_search(path, strict))
        if not own and not strict:
            log.warning("%s holds no whole result record.", path)
        found += own
    return found


def warn_of_stale_open_worlds(found: Sequence[tuple[str, Record]]) -> None:
    """Name those that no later run of the same method, data, backbone and seed replaces."""
    by_run = group_by(
        (each for each in found if "open" in each[1].worlds),
        lambda each: (each[1].method, each[1].dataset, each[1].backbone, each[1].seed),
    )
    stale = [own[0][0] for own in by_run.values() if all(r.has_stale_open_world for _, r in own)]
    if stale:
        log.warning(
            "Open-world results that an earlier evaluator scored are left out: %d, first in %s. "
            "Repeat the command that made them, which rescores them without training.",
            len(stale),
            stale[0],
        )


def _search(folder: Path, strict: bool) -> Iterator[tuple[str, Record]]:
    for file in _json_files(folder):
        try:
            content = read_json(file)
            if strict or file.name == RECORD_FILE or _meant_as_records(content):
                yield from _records(content, file)
        except DataError as error:
            if strict:
                raise
            log.warning("%s The tables leave it out.", error)


def _json_files(root: Path) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        raise DataError(f"Can't search {error.filename}: {error.strerror}. Name other folders.")

    visited = set()  # links are followed, and may form a loop
    for name, folders, files in os.walk(root, onerror=unreadable, followlinks=True):
        status = Path(name).stat()
        if (identity := (status.st_dev, status.st_ino or name)) in visited:
            folders.clear()
            continue
        visited.add(identity)
        folders[:] = sorted(folder for folder in folders if not folder.startswith("."))
        for file in sorted(files):
            if file.endswith(".json") and not file.startswith(".") and file != SOURCES_FILE:
                yield Path(name, file)


def _meant_as_records(content: Any) -> bool:
    return any(
        isinstance(item, dict) and len(item.keys() & {"format", "method", "worlds"}) > 1
        for item in (content if isinstance(content, list) else [content])
    )


def _records(content: Any, path: Path) -> list[tuple[str, Record]]:
    """A file holds one record, or the list that `run --json` prints."""
    found = [(str(path), content)]
    if isinstance(content, list) and content:
        found = [(f"item {i} of {path}", item) for i, item in enumerate(content, 1)]
    return [(source, parse_record(item, source, Record)) for source, item in found]

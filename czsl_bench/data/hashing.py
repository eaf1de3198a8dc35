"""Hashes image files, and reads them again only once one of them has changed."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from czsl_bench.errors import ResourceError
from czsl_bench.runtime.files import cache_root, hash_file, hash_json, write_text

_SETTLED_NS = 2 * 10**9  # a file that changed more recently could change again in the same tick


def hash_if_found(path: Path) -> str | None:
    """Hash a file. A folder, a device or a pipe is no file, and reading one might never end."""
    try:
        return hash_file(path) if path.is_file() else None
    except (OSError, ValueError):
        return None


def hash_files(paths: Sequence[Path]) -> list[str | None]:
    """Return `hash_if_found` of each path."""
    with suppress(OSError, ValueError, ResourceError):  # a missing file, or no cache
        return _remembered_hashes(paths)
    return [hash_if_found(path) for path in paths]


def _remembered_hashes(paths: Sequence[Path]) -> list[str | None]:
    """Processes that start together do the work once between them."""
    statuses = [path.stat() for path in paths]
    stamps = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses]
    names = [str(path.absolute()) for path in paths]
    note = cache_root() / "hashes" / hash_json([names, stamps], 32)
    note.parent.mkdir(parents=True, exist_ok=True)
    is_settled = all(s.st_ctime_ns < time.time_ns() - _SETTLED_NS for s in statuses)
    with FileLock(note.with_suffix(".lock")):
        if note.exists():
            return json.loads(note.read_bytes())
        hashes = [hash_if_found(path) for path in paths]
        if is_settled and None not in hashes:
            write_text(note, json.dumps(hashes))
    return hashes

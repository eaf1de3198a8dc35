"""Hashes the bytes and the pixels of images. The cache remembers both between commands."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import PIL
from filelock import FileLock

from czsl_bench.data.photos import decode_photos
from czsl_bench.errors import ResourceError
from czsl_bench.runtime.files import cache_root, hash_file, hash_json, write_text

_SETTLED_NS = 2 * 10**9  # a file that changed more recently could change again in the same tick


def hash_if_found(path: Path) -> str | None:
    """Hash a file. A folder, a device or a pipe is no file, and reading one might never end."""
    try:
        return hash_file(path) if path.is_file() else None
    except (OSError, ValueError):
        return None


def hash_files(files: Sequence[str]) -> list[str | None]:
    """Return `hash_if_found` of each path. A file is read again only once it has changed."""
    settled = time.time_ns() - _SETTLED_NS
    stamps = [_stamp(row, file, settled) for row, file in enumerate(files)]
    with _remembered("files", str(Path.cwd()), files) as known:
        stamped = zip(files, stamps, strict=True)
        hashes = [known.get(stamp) or hash_if_found(Path(file)) for file, stamp in stamped]
        known.clear()
        known |= {stamp: own for stamp, own in zip(stamps, hashes, strict=True) if stamp and own}
    return hashes


def _stamp(row: int, file: str, settled: int) -> str:
    """Return text that changes whenever the file does. It is empty where that is not certain."""
    try:
        status = os.stat(file)  # noqa: PTH116 - see `Split.files`
    except (OSError, ValueError):
        return ""
    if max(status.st_mtime_ns, status.st_ctime_ns) > settled:
        return ""
    return f"{row} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def hash_pixels(
    files: Sequence[str | Path], file_hashes: Sequence[str | None], dataset: str
) -> tuple[list[str | None], dict[Path, str]]:
    """Return the hash of each image's pixels, and what is wrong with the images that have none.

    Only files that are new under this dataset's name are decoded.
    """
    keys = [file_hash or "" for file_hash in file_hashes]
    with _remembered("pixels", dataset, PIL.__version__) as known:
        new = {Path(file): key for file, key in zip(files, keys, strict=True) if key not in known}
        pixels, faults = decode_photos(list(new))
        known |= {new[path]: pixels[path] for path in pixels if new[path]}
    return [known.get(key) for key in keys], faults


@contextmanager
def _remembered(*key: object) -> Iterator[dict[str, str]]:
    """Yield the hashes that the cache holds under `key`, and store what the caller changes.

    Processes that start together do the work once between them. Without a cache, each does it.
    """
    note = cache_root() / "hashes" / f"{hash_json(key, 32)}.json"
    with ExitStack() as lock:
        stored = {}
        with suppress(OSError, ValueError):
            note.parent.mkdir(parents=True, exist_ok=True)
            lock.enter_context(FileLock(note.with_suffix(".lock")))
            stored = json.loads(note.read_bytes())
        known = dict(stored)
        yield known
        if known != stored:
            with suppress(ResourceError):
                write_text(note, json.dumps(known))

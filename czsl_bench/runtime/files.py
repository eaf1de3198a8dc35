"""Where files live, and how they are written and hashed."""

import hashlib
import json
import os
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from czsl_bench.errors import BenchError, ConfigError, DataError, ResourceError

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def user_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~`, and leave a name such as `~typo` for the caller to find missing."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - pathlib's raises on an unknown user


def cache_root() -> Path:
    """Return `$CZSL_BENCH_CACHE`, else the platform's cache folder."""
    chosen = os.environ.get("CZSL_BENCH_CACHE")
    return user_path(chosen) if chosen else user_cache_path("czsl-bench")


def shipped_folder(in_wheel: str, in_checkout: str) -> Path:
    """Find YAML that a wheel carries inside the package and a checkout keeps beside it."""
    package = Path(__file__).parents[1]
    return package / in_wheel if (package / in_wheel).is_dir() else package.parent / in_checkout


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a path that can't be read, or even looked at, into a message that names it."""
    try:
        yield
    except OSError as error:
        raise DataError(f"Can't read {path}: {error.strerror or error}. Check the path.") from error


def is_lfs_pointer(path: Path) -> bool:
    """Say whether this is what a clone without Git LFS has in place of a large file."""
    with suppress(OSError):  # the reader that follows reports it
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(_LFS_POINTER)) == _LFS_POINTER
    return False


def refuse_lfs_pointer(path: Path, error: type[BenchError] = DataError) -> None:
    if is_lfs_pointer(path):
        raise error(
            f"{path} is a Git LFS pointer, not the file itself. "
            "Run `git lfs pull` in its repository."
        )


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn a full disk or a read-only folder into a message that names `path`."""
    try:
        yield
    except OSError as error:
        other = "choose a folder that you can write to"
        if path.is_relative_to(cache_root()):
            other = "point CZSL_BENCH_CACHE at a folder that you can write to, or add cache=false"
        raise ResourceError(
            f"Can't write {path}: {error.strerror or error}. "
            f"Free some space or {other}, then run again."
        ) from error


def output_path(output: str | os.PathLike[str], suffixes: Collection[str] = ()) -> Path:
    """Return the file that `--output` names, which must end with one of `suffixes`, if any."""
    path = user_path(output)
    with writing_to(path):
        if path.is_dir():
            raise ConfigError(f"--output {path} is a folder. Name a file in it.")
        if path.exists() and not path.is_file():
            raise ConfigError(f"--output {path} is no plain file. Name one, or leave --output out.")
    if suffixes and path.suffix.lower() not in suffixes:
        raise ConfigError(
            f"The format of --output {path} is unknown here. "
            f"End its name with one of: {', '.join(suffixes)}."
        )
    return path


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only once it is whole and on disk."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="\n")


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_json(value: Any, length: int = 12) -> str:
    """Return a short hash of plain data that does not depend on the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def split_file(text: str) -> tuple[str, Path | None]:
    """Split a setting into its start and the path that it ends with, as "open_clip:MODEL:FILE"."""
    for start in (0, *(i + 1 for i, letter in enumerate(text) if letter == ":")):
        with suppress(OSError):
            path = user_path(text[start:])
            has_slash = os.sep in text[start:] or "/" in text[start:]
            if (path.exists() and has_slash) or (path.is_file() and path.suffix):
                return text[:start], path
    return text, None


def portable_name(text: str) -> str:
    """Name a file or folder in a setting by its base name and content, as on any machine."""
    start, path = split_file(text)
    if path is None:
        return f"{Path(text).name}@{hash_json(text)}" if Path(text).is_absolute() else text
    if path.is_file():
        return f"{start}{path.name}@{_content_id(path)}"
    files = {f.relative_to(path).as_posix(): _content_id(f) for f in path.rglob("*") if f.is_file()}
    return f"{start}{path.resolve().name}@{hash_json(files)}"


def _content_id(path: Path) -> str:
    status = path.stat()
    return _remembered_hash(path.resolve(), status.st_size, status.st_mtime_ns)


@cache
def _remembered_hash(path: Path, size: int, modified: int) -> str:
    return hash_file(path)[:12]

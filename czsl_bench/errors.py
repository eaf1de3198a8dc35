"""Failures that a user can put right. The command line prints them briefly and exits with 2."""

import errno
import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib.util import find_spec
from typing import Any


class BenchError(Exception):
    """A failure whose message names the cause and the next step."""


class ConfigError(BenchError):
    """An unknown name or key, or a value out of range."""


class DataError(BenchError):
    """A missing or malformed dataset, score file, vector file or record."""


class ImageError(DataError):
    """An image that can't be read, or that changed while a command ran."""


class PluginError(BenchError):
    """A plugin that can't be loaded or breaks the interface."""


class WeightsError(BenchError):
    """Pretrained weights or a checkpoint that can't be had."""


class ScoreError(BenchError):
    """Scores or a loss from which no honest metric can be made."""


class ResourceError(BenchError):
    """Too little memory or disk, or a place that can't be written."""


class RunsFailed(BenchError):
    """Some runs of a grid failed. `records` holds the others; `failures` has (run, error)."""

    def __init__(
        self, records: list[dict[str, Any]], failures: list[tuple[str, Exception]]
    ) -> None:
        self.records, self.failures = records, failures
        super().__init__("\n".join(f"{label} failed. {error}" for label, error in failures))


def is_out_of_memory(error: BaseException) -> bool:
    text = str(error) if isinstance(error, RuntimeError) else ""  # as torch reports memory
    is_memory = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return is_memory or "can't allocate memory" in text or "out of memory" in text


def as_resource_error(error: BaseException) -> ResourceError | None:
    """Return the message for a library's error, if its cause is memory, disk or permission."""
    if is_out_of_memory(error):
        return ResourceError(
            "The device ran out of memory. Lower memory_gb or eval.batch_size, or lower "
            "train.batch_size and raise train.accumulate by the same factor."
        )
    causes = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EPERM)
    if isinstance(error, OSError) and error.errno in causes:
        return ResourceError(
            f"Can't use {error.filename or 'the output'}: {error.strerror}. Free some space, or "
            "choose a place that you can write to (--out, CZSL_BENCH_CACHE), then run again."
        )
    return None


def is_machine_fault(error: BaseException | None) -> bool:
    """Say whether memory, a disk, the network or a device caused an error, at whatever remove."""
    if error is None:
        return False
    # torch reports a failed GPU, or a loader worker that was killed, only in words.
    in_torch = re.search("CUDA|CUBLAS|cuDNN|DataLoader worker", str(error))
    return (
        isinstance(error, OSError | ResourceError | ImageError)
        or is_out_of_memory(error)
        or (isinstance(error, RuntimeError) and in_torch is not None)
        or is_machine_fault(error.__cause__)
    )


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Refuse a feature whose optional library is not installed."""
    if find_spec(module) is None:
        raise ConfigError(
            f"{purpose} needs {module}, which is not installed. "
            f'In a clone of czsl-bench, run: pip install ".[{extra}]"'
        )


def nearest(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that `name` is probably a slip for, in whatever letter case."""
    names = list(known)
    spellings = {each.lower().partition("-")[0]: each for each in reversed(names)}  # as "siglip"
    spellings |= {each.lower(): each for each in names}
    near = get_close_matches(name.lower(), spellings, n=1, cutoff=0.66)
    return spellings[near[0]] if near else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest known name, or nothing if none is near."""
    near = nearest(name, known)
    return f" Did you mean {near!r}?" if near else ""


def some_of(items: Sequence[str], shown: int = 5) -> str:
    """Name the first few of many things."""
    more = f"; and {len(items) - shown:,} more" if len(items) > shown else ""
    return "; ".join(items[:shown]) + more

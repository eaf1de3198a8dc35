"""Measures peak resident memory and process CPU time, which other programs barely affect."""

import ctypes
import gc
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from czsl_bench.runtime.memory import GB


class Cost(NamedTuple):
    seconds: float
    peak_gb: float  # of the whole process
    added_gb: float  # the peak, less what the process held before


def seconds_of(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def cost_of(function: Callable[..., Any], *arguments: Any) -> Cost:
    if sys.platform != "linux":
        sys.exit("Only Linux lets a process reset its peak memory. Choose other sections.")
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # otherwise memory reused from the heap would not count
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, seconds = _peak_gb(), seconds_of(function, *arguments)
    return Cost(seconds, _peak_gb(), _peak_gb() - before)


def _peak_gb() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / GB


def print_row(label: str, *cells: float | str) -> None:
    """Print one row of a table and flush it, since the next row can take minutes."""
    texts = (f"{cell:>12}" if isinstance(cell, str) else f"{cell:12.2f}" for cell in cells)
    print(f"{label:48}", *texts, flush=True)

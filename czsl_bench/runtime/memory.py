"""How a run's memory for activations is divided among the parts of a model, and reused."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

GB = 2**30

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # parameters of glibc's mallopt
_MANY_OBJECTS = 50_000  # fewer are collected in milliseconds


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Have glibc reuse the memory of freed tensors, in place of asking the kernel for it anew.

    Those page faults otherwise take a tenth to a fifth of a tower's time on a CPU.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, 2 * GB - 1)
    try:
        yield
    finally:  # the values that glibc reaches by itself in a program with large arrays
        libc.mallopt(_MMAP_MAX, 65536)
        libc.mallopt(_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_TRIM_THRESHOLD, 64 * 2**20)
        libc.malloc_trim(0)


@contextmanager
def collection_paused() -> Iterator[None]:
    """Pause the garbage collector while modules or records load, since each pass walks torch."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # Counting the frozen objects walks them all, so that is asked last.
        if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
            gc.freeze()  # with `unfreeze`, this moves the new objects to the oldest generation
            gc.unfreeze()
        if was_enabled:
            gc.enable()


@dataclass(frozen=True)
class MemoryBudget:
    """Bytes. The text tower takes one half, and the image tower and the heads share the other."""

    total: int

    @property
    def text_tower(self) -> int:
        return self.total // 2

    @property
    def image_tower(self) -> int:
        return self.total // 4

    @property
    def image_tower_without_heads(self) -> int:
        """For a method whose layers after the towers take next to no memory."""
        return self.total // 2

    def head(self, among: int) -> int:
        """Return one share, if `among` heads, such as fusion layers, are held at once."""
        return self.total // 4 // among

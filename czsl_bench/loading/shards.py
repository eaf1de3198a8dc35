"""One split's entries in a cache on disk, as memory-mapped files of some images each.

A folder stands for all that changes an entry but the image, and a shard is named after the
content of its images. So a stale entry is never found, and one that is torn fails its checksum.
"""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from czsl_bench.loading.cache_folder import ABOUT_FILE
from czsl_bench.runtime.distributed import Processes
from czsl_bench.runtime.files import hash_json, write_text
from czsl_bench.runtime.tensor_files import DamagedFile, load_tensors, save_tensors

log = logging.getLogger("czsl_bench")

SHARD_IMAGES = 128
SPARE_BYTES = 2**30  # of the disk, left free for checkpoints
_FORMAT = 1  # raise it when decoding or the trunk changes what an entry is


class Shards:
    """Runs can share them: a shard appears atomically, and two that race write the same values."""

    def __init__(self, root: Path, key: Mapping[str, Any], content_hashes: Sequence[str]) -> None:
        self.key, self.folder = key, root / hash_json([_FORMAT, key], 16)
        count = len(content_hashes)
        self.rows = [range(i, min(i + SHARD_IMAGES, count)) for i in range(0, count, SHARD_IMAGES)]
        names = (hash_json(content_hashes[rows.start : rows.stop], 32) for rows in self.rows)
        self.paths = [self.folder / f"{name}.st" for name in names]
        self.opened: dict[int, Mapping[str, Tensor]] = {}

    def open_all(self, write: Callable[[list[int]], None], processes: Processes) -> None:
        """Open every shard. `write` gets the numbers of the missing or damaged ones to `save`."""

        def fill(wanted: Sequence[int]) -> None:
            if missing := [number for number in wanted if not self._open(number)]:
                write(missing)

        everything = range(len(self.paths))
        if processes.size > 1:
            # The second round finds work only where machines don't share the cache.
            for own in (
                processes.shard(everything),
                everything[processes.local_rank :: processes.local_size],
            ):
                fill(own)
                processes.barrier()
        fill(everything)

    def save(self, number: int, tensors: Mapping[str, Tensor]) -> None:
        if not (about := self.folder / ABOUT_FILE).exists():
            write_text(about, ", ".join(f"{name}: {value}" for name, value in self.key.items()))
        save_tensors(self.paths[number], tensors)
        if not self._open(number):
            self.opened[number] = tensors

    def _open(self, number: int) -> bool:
        path = self.paths[number]
        try:
            if number not in self.opened and os.path.exists(path):  # noqa: PTH110 - never raises
                self.opened[number] = load_tensors(path)[0]
        except DamagedFile:
            log.warning("The cache entry %s is damaged, and will be made again.", path)
        return number in self.opened

"""A cache on disk that finds each image's entry by name, in memory-mapped files of some images.

A folder stands for all that changes an entry but the image, and an entry is named after the
image's content. So a stale entry is never found, and a torn file fails its checksum.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor

from czsl_bench.loading.cache_folder import ABOUT_FILE
from czsl_bench.runtime.distributed import Processes
from czsl_bench.runtime.files import hash_json, write_text
from czsl_bench.runtime.tensor_files import DamagedFile, load_tensors, read_about, save_tensors

log = logging.getLogger("czsl_bench")

SHARD_IMAGES = 128  # at most; a shard that lists no images is found by this number
SPARE_BYTES = 2**30  # of the disk, left free for checkpoints
_FORMAT = 1  # raise it when decoding or the trunk changes what an entry is

Unpack = Callable[[Mapping[str, Tensor]], Iterable[Tensor]]  # a shard's tensors to its entries


class Shards:
    """Runs can share them: a shard appears atomically, and two that race write the same values.

    `part` is a subfolder, which keeps a search short where a key has very many entries.
    """

    def __init__(self, root: Path, key: Mapping[str, Any], unpack: Unpack, part: str = "") -> None:
        self.key, self.unpack = key, unpack
        self.about = root / hash_json([_FORMAT, key], 16) / ABOUT_FILE
        self.folder = self.about.parent / part
        self.entries: dict[str, Tensor] = {}  # those that are open

    def open(self, names: Sequence[str]) -> list[str]:
        """Open the entries of `names` that are on disk, and return the other names."""
        wanted = set(names) - self.entries.keys()
        if not wanted:
            return []
        for path, own in self._listing(names).items():
            if not wanted.isdisjoint(own) and self._open(path, own):
                wanted -= set(own)
        return [name for name in dict.fromkeys(names) if name in wanted]

    def lacking(self, names: Sequence[str]) -> set[str]:
        """Return the names that no shard lists. This reads no entry."""
        return set(names).difference(*self._listing(names).values())

    def _listing(self, names: Sequence[str]) -> dict[Path, Sequence[str]]:
        """Return the names in each shard, from its header alone.

        The first shards that czsl-bench wrote list none. Each held one stretch of a split's
        images, so it is known by its file name if `names` is that split.
        """
        unlisted = {self._path(stretch): stretch for stretch in stretches(names)}
        listing = {}
        for path in sorted(self.folder.glob("*.st")):
            try:
                listing[path] = read_about(path) or unlisted.get(path, ())
            except DamagedFile:
                _discard(path)
        return listing

    def save(self, names: Sequence[str], tensors: Mapping[str, Tensor]) -> None:
        """Write one shard, and open its entries."""
        if not self.about.exists():
            text = ", ".join(f"{name}: {value}" for name, value in self.key.items())
            write_text(self.about, text)
        save_tensors(self._path(names), tensors, names)
        if not self._open(self._path(names), names):
            self.entries.update(zip(names, self.unpack(tensors), strict=True))

    def _path(self, names: Sequence[str]) -> Path:
        return self.folder / f"{hash_json(names, 32)}.st"

    def _open(self, path: Path, names: Sequence[str]) -> bool:
        try:
            tensors, _ = load_tensors(path)
        except DamagedFile:
            _discard(path)
            return False
        self.entries.update(zip(names, self.unpack(tensors), strict=True))
        return True


def _discard(path: Path) -> None:
    log.warning("The cache entry %s is damaged, and will be made again.", path)
    with suppress(OSError):
        path.unlink()


def fill_together(
    fill: Callable[[Sequence[str]], None], names: Sequence[str], processes: Processes
) -> None:
    """Divide a split's images among the processes. Each ends with all of them open."""
    if processes.size > 1:
        parts = stretches(names)
        # The second round finds work only where machines don't share the cache.
        for own in (
            processes.shard(parts),
            parts[processes.local_rank :: processes.local_size],
        ):
            fill([name for stretch in own for name in stretch])
            processes.barrier()
    fill(names)


def stretches(names: Sequence[str]) -> list[Sequence[str]]:
    """Cut a list of images into shards."""
    return [names[i : i + SHARD_IMAGES] for i in range(0, len(names), SHARD_IMAGES)]

"""Keeps the frozen trunk's features on disk, in memory-mapped shards.

A folder stands for all that changes a feature but the image, and a shard is named after the
content of its images. So a stale entry is never found, and one that is torn fails its checksum.
"""

import logging
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from czsl_bench.errors import ResourceError
from czsl_bench.loading.cache_folder import ABOUT_FILE, features_root
from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes
from czsl_bench.runtime.files import hash_json, write_text, writing_to
from czsl_bench.runtime.progress import progress
from czsl_bench.runtime.tensor_files import DamagedFile, load_tensors, save_tensors

log = logging.getLogger("czsl_bench")

SHARD_IMAGES = 128
_FORMAT = 1  # raise it when decoding or the trunk changes what a feature is
_SPARE_BYTES = 2**30  # left free for checkpoints


class CachedFeatures:
    """The features of one split, by image index."""

    def __init__(self, shards: list[Tensor]) -> None:
        self.shards = shards

    def __getitem__(self, indices: Sequence[int]) -> Tensor:
        return torch.stack([self.shards[i // SHARD_IMAGES][i % SHARD_IMAGES] for i in indices])


def cached_features(
    key: Mapping[str, Any],
    content_hashes: Sequence[str],
    bytes_per_image: int,
    compute: Callable[[list[range]], Iterator[Tensor]],
    label: str,
    processes: Processes = SINGLE_PROCESS,
) -> CachedFeatures:
    """Open a split's shards, first filling any that are missing or damaged.

    `compute` yields the features of each range of images that it is given. Runs can share the
    cache: shards appear atomically, and two runs that race write the same values.
    """
    folder = features_root() / hash_json([_FORMAT, key], 16)
    count = len(content_hashes)
    ranges = [range(i, min(i + SHARD_IMAGES, count)) for i in range(0, count, SHARD_IMAGES)]
    paths = [folder / f"{hash_json(content_hashes[r.start : r.stop], 32)}.st" for r in ranges]
    shards: dict[int, Tensor] = {}

    def fill(wanted: Sequence[int]) -> None:
        for i in wanted:
            if i not in shards and (shard := _open(paths[i])) is not None:
                shards[i] = shard
        if not (missing := [i for i in wanted if i not in shards]):
            return
        images = sum(len(ranges[i]) for i in missing)
        _require_space(folder, images * bytes_per_image)
        write_text(folder / ABOUT_FILE, ", ".join(f"{k}: {v}" for k, v in key.items()))
        with progress(f"Caching {label}", images, "image") as bar:
            for i, features in zip(missing, compute([ranges[i] for i in missing]), strict=True):
                save_tensors(paths[i], {"features": features})
                mapped = _open(paths[i])
                shards[i] = features if mapped is None else mapped
                bar.update(len(features))

    everything = range(len(paths))
    if processes.size > 1:
        # The second round finds work only where machines don't share the cache.
        for own in (
            processes.shard(everything),
            everything[processes.local_rank :: processes.local_size],
        ):
            fill(own)
            processes.barrier()
    fill(everything)
    return CachedFeatures([shards[i] for i in everything])


def _open(path: Path) -> Tensor | None:
    try:
        return load_tensors(path)[0]["features"] if path.exists() else None
    except DamagedFile:
        log.warning("The cache entry %s is damaged, and will be rebuilt.", path)
        return None


def _require_space(folder: Path, needed: int) -> None:
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if needed + min(_SPARE_BYTES, needed) > free:
        raise ResourceError(
            f"Caching the features takes {needed / 2**30:.1f} GB, and {folder} has "
            f"{free / 2**30:.1f} GB free. Point CZSL_BENCH_CACHE at a larger disk, "
            "run `czsl-bench cache clear`, or add cache=false."
        )

"""Keeps the frozen trunk's features on disk."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from czsl_bench.errors import ResourceError
from czsl_bench.loading.cache_folder import features_root
from czsl_bench.loading.shards import SPARE_BYTES, Shards
from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes
from czsl_bench.runtime.files import writing_to
from czsl_bench.runtime.progress import progress


class CachedFeatures:
    """The features of one split, by image index."""

    def __init__(self, shards: list[Tensor]) -> None:
        self.shards = shards

    def stack(self, indices: Sequence[int], *, pinned: bool = False) -> Tensor:
        """Copy some images' features into one tensor, which a GPU can read if it is `pinned`."""
        first, size = self.shards[0], len(self.shards[0])
        out = torch.empty(len(indices), *first.shape[1:], dtype=first.dtype, pin_memory=pinned)
        return torch.stack([self.shards[i // size][i % size] for i in indices], out=out)


def cached_features(
    key: Mapping[str, Any],
    content_hashes: Sequence[str],
    bytes_per_image: int,
    compute: Callable[[list[range]], Iterator[Tensor]],
    label: str,
    processes: Processes = SINGLE_PROCESS,
) -> CachedFeatures:
    """Open a split's features. `compute` yields those of each range of images that is missing."""
    shards = Shards(features_root(), key, content_hashes)

    def write(missing: list[int]) -> None:
        ranges = [shards.rows[number] for number in missing]
        images = sum(map(len, ranges))
        _require_space(shards.folder, images * bytes_per_image)
        with progress(f"Caching {label}", images, "image") as bar:
            for number, features in zip(missing, compute(ranges), strict=True):
                shards.save(number, {"features": features})
                bar.update(len(features))

    shards.open_all(write, processes)
    return CachedFeatures([shards.opened[i]["features"] for i in range(len(shards.paths))])


def _require_space(folder: Path, needed: int) -> None:
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if needed + min(SPARE_BYTES, needed) > free:
        raise ResourceError(
            f"Caching the features takes {needed / 2**30:.1f} GB, and {folder} has "
            f"{free / 2**30:.1f} GB free. Point CZSL_BENCH_CACHE at a larger disk, "
            "run `czsl-bench cache clear`, or add cache=false."
        )

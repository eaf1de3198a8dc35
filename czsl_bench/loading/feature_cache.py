"""Keeps the frozen trunk's features on disk, by image."""

import shutil
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from czsl_bench.backbones.image import Depth
from czsl_bench.errors import ResourceError
from czsl_bench.loading import shards
from czsl_bench.loading.cache_folder import augmented_root, features_root
from czsl_bench.loading.images import Photos
from czsl_bench.loading.packed_weights import packed_weights
from czsl_bench.loading.trunk import Trunk
from czsl_bench.runtime.files import writing_to
from czsl_bench.runtime.memory import GB
from czsl_bench.runtime.progress import progress

_SAVE_SECONDS = 60  # the most work that a kill or a full disk loses


def tower_key(trunk: Trunk, views: int) -> dict[str, Any]:
    """Return all that decides a feature, but for the image, the depth and the augmentation."""
    backbone = trunk.backbone
    return {
        "backbone": ":".join(backbone.name.split(":")[:2]),
        "size": backbone.image.preprocessing.size,
        "precision": backbone.compute.precision,
        "device": backbone.compute.device.type,
        "tower": backbone.image.fingerprint()[:16],
    } | ({"views": views} if views else {})


class FeatureCache(shards.Shards):
    """The features at one depth, by the hash of each image's content."""

    @classmethod
    def plain(cls, key: Mapping[str, Any], depth: Depth) -> Self:
        return cls(features_root(), {**key, "depth": depth}, _rows)

    @classmethod
    def augmented(cls, key: Mapping[str, Any], depth: Depth, augmentation: str, seed: int) -> Self:
        """One seed is one epoch's draw of every image."""
        key = {**key, "depth": depth, "augmentation": augmentation}
        return cls(augmented_root(), key, _rows, part=str(seed))

    def stack(self, hashes: Sequence[str], *, pinned: bool = False) -> Tensor:
        """Copy some images' features into one tensor, which a GPU can read if it is `pinned`."""
        rows = [self.entries[name] for name in hashes]
        out = torch.empty(len(rows), *rows[0].shape, dtype=rows[0].dtype, pin_memory=pinned)
        return torch.stack(rows, out=out)


def _rows(shard: Mapping[str, Tensor]) -> Sequence[Tensor]:
    return shard["features"].unbind()


def fill(
    wanted: Mapping[FeatureCache, Sequence[str]], photos: Photos, trunk: Trunk, seed: int = 0
) -> None:
    """Add the named images to each cache, with one pass of each image through the tower."""
    lacking: dict[str, dict[Depth, FeatureCache]] = defaultdict(dict)
    for cache, names in wanted.items():
        for name in names:
            lacking[name][cache.key["depth"]] = cache
    if not lacking:
        return
    size = sum(trunk.bytes_per_view(depth) for caches in lacking.values() for depth in caches)
    _require_space(next(iter(wanted)).folder, size * (1 + photos.transform.views))

    groups = defaultdict(list)
    for name, caches in lacking.items():
        groups[tuple(caches.items())].append(name)
    with (
        progress(f"Caching {photos.name} features", len(lacking), "image") as bar,
        packed_weights(trunk.backbone.compute),
    ):
        for group, names in groups.items():
            _compute(dict(group), names, photos, trunk, seed, bar)


def _compute(
    caches: Mapping[Depth, FeatureCache],
    names: Sequence[str],
    photos: Photos,
    trunk: Trunk,
    seed: int,
    bar: Any,
) -> None:
    index_of = {name: index for index, name in enumerate(photos.hashes)}
    size = min(trunk.batch_size, shards.SHARD_IMAGES)
    batches = [names[i : i + size] for i in range(0, len(names), size)]
    loaded = photos.batches([([index_of[name] for name in batch], seed) for batch in batches])
    unsaved: list[str] = []
    parts, saved_at = [], time.monotonic()
    for batch, pixels in zip(batches, loaded, strict=True):
        unsaved += batch
        parts.append(trunk(pixels, caches.keys()))
        is_full = len(unsaved) + size > shards.SHARD_IMAGES
        if is_full or batch is batches[-1] or time.monotonic() - saved_at >= _SAVE_SECONDS:
            for depth, cache in caches.items():
                cache.save(unsaved, {"features": torch.cat([part[depth] for part in parts]).cpu()})
            unsaved, parts, saved_at = [], [], time.monotonic()
        bar.update(len(batch))


def _require_space(folder: Path, needed: int) -> None:
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if needed + min(shards.SPARE_BYTES, needed) > free:
        raise ResourceError(
            f"Caching the features takes {needed / GB:.1f} GB, and {folder} has "
            f"{free / GB:.1f} GB free. Point CZSL_BENCH_CACHE at a larger disk, "
            "run `czsl-bench cache clear`, or add cache=false."
        )

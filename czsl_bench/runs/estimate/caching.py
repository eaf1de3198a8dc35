"""Says what a run will find in the cache, and what it will add."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from czsl_bench.backbones.image import Depth
from czsl_bench.data.layout import Split
from czsl_bench.loading.cache_folder import augmented_root, used_bytes
from czsl_bench.loading.feature_cache import FeatureCache, tower_key
from czsl_bench.loading.photo_cache import photo_shards
from czsl_bench.loading.shards import Shards
from czsl_bench.runtime.memory import GB
from czsl_bench.training.batches import augmentation_seed
from czsl_bench.training.model import Model


class PlannedCache:
    """The cache as the earlier runs of a command will leave it."""

    def __init__(self) -> None:
        self.added: dict[Path, set[str]] = defaultdict(set)
        self.augmented_bytes = used_bytes(augmented_root())

    def lacking(self, shards: Shards, names: Sequence[str]) -> set[str]:
        return shards.lacking(names) - self.added[shards.folder]

    def add(self, shards: Shards, names: Sequence[str]) -> set[str]:
        """Return the images that a cache lacks, and count them as cached from now on."""
        missing = self.lacking(shards, names)
        self.added[shards.folder] |= missing
        return missing


class CacheForecast:
    """Counts the images that a model will pass through its frozen tower, and what it will keep."""

    def __init__(self, model: Model, planned: PlannedCache) -> None:
        self.model, self.planned, self.disk_bytes = model, planned, 0
        self.depth = model.method.frozen_depth
        self.trunk = model.inputs(model.dataset.val, cache=False).trunk
        self.key = tower_key(self.trunk, model.needs.views)
        self.keeps = model.config.cache and self.trunk.saves_work(self.depth)

    def plain(self, split: Split, reads: int) -> int:
        if not self.keeps:
            self._keep_photos(split, augment=False)
            return reads
        missing = self._add(FeatureCache.plain(self.key, self.depth), split.content_hashes)
        for depth, images in self.model.shared_depths.items():
            if self.trunk.saves_work(depth):
                self._add(FeatureCache.plain(self.key, depth), sorted(missing & images))
        return len(missing)

    def augmented(self, epochs: int, reads: int) -> int:
        config, split = self.model.config, self.model.dataset.train
        self._keep_photos(split, augment=True)
        if not (self.keeps and config.augmented_cache_gb):
            return reads
        budget, image_bytes = config.augmented_cache_gb * GB, self._bytes(self.depth)
        has_room = config.train.epochs * len(split) * image_bytes <= budget
        passes = 0
        for epoch in range(epochs):
            seed = augmentation_seed(self.model.seed, epoch)
            cache = FeatureCache.augmented(self.key, self.depth, config.train.augmentation, seed)
            names = split.content_hashes[: reads - epoch * len(split)]
            if not (missing := len(self.planned.lacking(cache, names))):
                continue
            has_room &= self.planned.augmented_bytes + missing * image_bytes <= budget
            if has_room:
                self._add(cache, names)
                self.planned.augmented_bytes += missing * image_bytes
            passes += missing if has_room else reads // epochs
        return passes

    def _add(self, cache: FeatureCache, names: Sequence[str]) -> set[str]:
        missing = self.planned.add(cache, names)
        self.disk_bytes += len(missing) * self._bytes(cache.key["depth"])
        return missing

    def _bytes(self, depth: Depth) -> int:
        return (1 + self.model.needs.views) * self.trunk.bytes_per_view(depth)

    def _keep_photos(self, split: Split, *, augment: bool) -> None:
        config = self.model.config
        if not config.cache:
            return
        photos = self.model.inputs(split, cache=False, augment=augment).photos
        missing = self.planned.add(photo_shards(photos.cache_key), split.content_hashes)
        size = len(missing) * photos.decoded(0).nbytes
        self.disk_bytes += min(size, int(config.image_cache_gb * GB))

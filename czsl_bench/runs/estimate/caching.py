"""Says what a run will find in the cache, and what it will add."""

from collections.abc import Sequence
from pathlib import Path

from czsl_bench.backbones.image import Depth
from czsl_bench.data.layout import Split
from czsl_bench.loading.feature_cache import FeatureCache, tower_key
from czsl_bench.loading.photo_cache import photo_shards
from czsl_bench.loading.shards import Shards
from czsl_bench.runtime.memory import GB
from czsl_bench.training.batches import augmentation_seed
from czsl_bench.training.model import Model


class CacheForecast:
    """Counts the images that a model will pass through its frozen tower, and what it will keep."""

    def __init__(self, model: Model, cached: dict[Path, set[str]]) -> None:
        self.model, self.cached, self.disk_bytes = model, cached, 0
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
        size = config.train.epochs * len(split) * self._bytes(self.depth)
        if not self.keeps or size > config.augmented_cache_gb * GB:
            return reads
        passes = 0
        for epoch in range(epochs):
            seed = augmentation_seed(self.model.seed, epoch)
            cache = FeatureCache.augmented(self.key, self.depth, config.train.augmentation, seed)
            passes += len(self._add(cache, split.content_hashes[: reads - epoch * len(split)]))
        return passes

    def _add(self, cache: FeatureCache, names: Sequence[str]) -> set[str]:
        missing = self._newly_cached(cache, names)
        self.disk_bytes += len(missing) * self._bytes(cache.key["depth"])
        return missing

    def _newly_cached(self, shards: Shards, names: Sequence[str]) -> set[str]:
        """Return the images that a cache lacks, and count them as cached from now on."""
        missing = shards.lacking(names) - self.cached[shards.folder]
        self.cached[shards.folder] |= missing
        return missing

    def _bytes(self, depth: Depth) -> int:
        return (1 + self.model.needs.views) * self.trunk.bytes_per_view(depth)

    def _keep_photos(self, split: Split, *, augment: bool) -> None:
        config = self.model.config
        if not config.cache:
            return
        photos = self.model.inputs(split, cache=False, augment=augment).photos
        missing = self._newly_cached(photo_shards(photos.cache_key), split.content_hashes)
        size = len(missing) * photos.decoded(0).nbytes
        self.disk_bytes += min(size, int(config.image_cache_gb * GB))

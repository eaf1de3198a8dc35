"""Gives a method its images, already through the part of the tower that it leaves frozen."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby

from torch import Tensor

from czsl_bench.backbones.image import Depth
from czsl_bench.backbones.towers import Backbone
from czsl_bench.config import Config
from czsl_bench.data.layout import Split
from czsl_bench.errors import ResourceError
from czsl_bench.loading.cache_folder import augmented_root, used_bytes
from czsl_bench.loading.feature_cache import FeatureCache, fill, tower_key
from czsl_bench.loading.images import Photos, Request
from czsl_bench.loading.packed_weights import packed_weights
from czsl_bench.loading.shards import fill_together
from czsl_bench.loading.transforms import ImageTransform
from czsl_bench.loading.trunk import Trunk
from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes
from czsl_bench.runtime.hardware import to_device
from czsl_bench.runtime.memory import GB

log = logging.getLogger("czsl_bench")

SharedDepths = Mapping[Depth, set[str]]  # the hashes of the images that other runs read at each


class Inputs:
    """One split's images. The cache holds their features or, failing that, their pixels.

    Augmented features are kept only if those of all `epochs` fit in `augmented_cache_gb`.
    An image that passes through the tower is cached at the `shared_depths` that list it, too.
    """

    def __init__(
        self,
        split: Split,
        backbone: Backbone,
        depth: Depth,
        *,
        augmentation: str | None = None,
        cache: bool = True,
        workers: int | None = 0,
        processes: Processes = SINGLE_PROCESS,
        views: int = 0,
        image_cache_gb: float = Config.image_cache_gb,
        augmented_cache_gb: float = 0.0,
        epochs: int = 1,
        shared_depths: SharedDepths | None = None,
    ) -> None:
        self.split, self.backbone, self.depth = split, backbone, depth
        self.trunk = Trunk(backbone)
        transform = ImageTransform(backbone.image.preprocessing, augmentation, views)
        self.photos = Photos(split, transform, backbone.compute.device, workers)
        self.cached: FeatureCache | None = None
        self._key = None  # None: no features are read from the cache
        if cache and self.trunk.saves_work(depth) and (augmented_cache_gb or not augmentation):
            self._key = tower_key(self.trunk, views)
            self._image_bytes = (1 + views) * self.trunk.bytes_per_view(depth)
            self._budget = augmented_cache_gb * GB
            self._keeps_augmented = epochs * len(split) * self._image_bytes <= self._budget
        if self._key and not augmentation:
            self.cached = FeatureCache.plain(self._key, depth)
            others = {
                FeatureCache.plain(self._key, other): images
                for other, images in (shared_depths or {}).items()
                if other != depth and self.trunk.saves_work(other)
            }
            fill_together(partial(self._fill, self.cached, others), split.content_hashes, processes)
        elif cache and image_cache_gb:
            self.photos.fill_cache(image_cache_gb, processes)

    def _fill(
        self, own: FeatureCache, others: Mapping[FeatureCache, set[str]], names: Sequence[str]
    ) -> None:
        if not (missing := own.open(names)):
            return
        wanted = {
            cache: [*images.intersection(missing, cache.lacking(names))]
            for cache, images in others.items()
        }
        try:
            fill({own: missing} | wanted, self.photos, self.trunk)
        except ResourceError:  # there may be room for this run's own
            fill({own: own.open(names)}, self.photos, self.trunk)

    def batches(self, requests: Sequence[Request]) -> Iterator[Tensor]:
        """Yield each request's images as float32 on the run's device."""
        for _, group in groupby(requests, key=lambda request: request[1]):
            own = list(group)
            cache = self.cached or self._augmented_cache(own)
            yield from self._read(cache, own) if cache else self._computed(own)

    def _read(self, cache: FeatureCache, requests: Sequence[Request]) -> Iterator[Tensor]:
        device, hashes = self.backbone.compute.device, self.split.content_hashes
        for indices, _ in requests:
            features = cache.stack([hashes[i] for i in indices], pinned=device.type == "cuda")
            yield to_device(features, device).float()

    def _computed(self, requests: Sequence[Request]) -> Iterator[Tensor]:
        depth, packed = self.depth, packed_weights(self.backbone.compute)
        for pixels in self.photos.batches(requests):
            with packed:
                images = pixels if depth == "pixels" else self.trunk(pixels, [depth])[depth].float()
            yield images

    def _augmented_cache(self, requests: Sequence[Request]) -> FeatureCache | None:
        """Return a cache that holds all images of one seed's requests, if there is room for it."""
        augmentation, seed = self.photos.transform.augmentation, requests[0][1]
        if not (self._key and augmentation):
            return None
        cache = FeatureCache.augmented(self._key, self.depth, augmentation, seed)
        indices = sorted({index for indices, _ in requests for index in indices})
        missing = cache.open([self.split.content_hashes[index] for index in indices])
        if not missing:
            return cache
        if not self._keeps_augmented:
            return None
        try:
            if used_bytes(augmented_root()) + len(missing) * self._image_bytes > self._budget:
                raise ResourceError(
                    f"The cache has reached augmented_cache_gb={self._budget / GB:g}. "
                    f"Raise that, or delete {augmented_root()}."
                )
            fill({cache: missing}, self.photos, self.trunk, seed)
        except ResourceError as error:
            log.warning("%s This run keeps no more augmented features.", error)
            self._keeps_augmented = False
            return None
        return cache

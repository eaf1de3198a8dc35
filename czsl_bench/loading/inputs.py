"""Gives a method its images, already through the part of the tower that it leaves frozen."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from czsl_bench.backbones.chunks import Chunks
from czsl_bench.backbones.image import Depth
from czsl_bench.backbones.towers import Backbone
from czsl_bench.config import Config
from czsl_bench.data.layout import Split
from czsl_bench.loading.cache import CachedFeatures, cached_features
from czsl_bench.loading.images import Photos, Request
from czsl_bench.loading.transforms import ImageTransform
from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes
from czsl_bench.runtime.hardware import to_device

_TRUNK_BATCH = 32


class Inputs:
    """One split's images. The cache holds their features or, failing that, their pixels."""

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
    ) -> None:
        self.split, self.backbone, self.depth, self.views = split, backbone, depth, views
        self._chunks = Chunks(backbone)
        transform = ImageTransform(backbone.image.preprocessing, augmentation, views)
        self.photos = Photos(split, transform, backbone.compute.device, workers)
        # Tokens are large, so they are kept at the run's precision; the plain path rounds alike.
        self.dtype = backbone.compute.dtype if isinstance(depth, int) else torch.float32
        saves_work = depth != "pixels" and (depth != 0 or not backbone.image.blocks)
        self.cached = (
            self._fill_cache(processes) if cache and saves_work and not augmentation else None
        )
        if cache and self.cached is None and image_cache_gb:
            self.photos.fill_cache(image_cache_gb, processes)

    def batches(self, requests: Sequence[Request]) -> Iterator[Tensor]:
        """Yield each request's images as float32 on the run's device."""
        device = self.backbone.compute.device
        if self.cached is None:
            return (features.float() for features in self._computed(requests))
        stack = partial(self.cached.stack, pinned=device.type == "cuda")
        return (to_device(stack(indices), device).float() for indices, _ in requests)

    def _computed(self, requests: Sequence[Request]) -> Iterator[Tensor]:
        return map(self._trunk, self.photos.batches(requests))

    @torch.no_grad()
    def _trunk(self, pixels: Tensor) -> Tensor:
        if self.depth == "pixels":
            return pixels

        def in_pieces() -> list[Tensor]:
            pieces = pixels.flatten(0, -4).split(self._chunks.of(_TRUNK_BATCH))
            with self.backbone.compute.autocast():
                return [self.backbone.image.trunk(piece, self.depth) for piece in pieces]

        parts = self._chunks.fitting(in_pieces)
        return torch.cat(parts).to(self.dtype).unflatten(0, pixels.shape[:-3])

    def _fill_cache(self, processes: Processes) -> CachedFeatures:
        image, compute = self.backbone.image, self.backbone.compute
        key = {
            "backbone": ":".join(self.backbone.name.split(":")[:2]),
            "size": image.preprocessing.size,
            "depth": self.depth,
            "precision": compute.precision,
            "device": compute.device.type,
            "tower": image.fingerprint()[:16],
        } | ({"views": self.views} if self.views else {})
        values = image.feature_width if self.depth == "pooled" else image.num_tokens * image.width

        def shards(ranges: list[range]) -> Iterator[Tensor]:
            pieces = [
                [(list(r[i : i + _TRUNK_BATCH]), 0) for i in range(0, len(r), _TRUNK_BATCH)]
                for r in ranges
            ]
            computed = self._computed([request for piece in pieces for request in piece])
            return (torch.cat(list(islice(computed, len(piece)))).cpu() for piece in pieces)

        size, label = (1 + self.views) * values * self.dtype.itemsize, f"{self.split.name} features"
        return cached_features(key, self.split.content_hashes, size, shards, label, processes)

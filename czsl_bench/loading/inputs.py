"""Gives a method its images, already through the part of the tower that it leaves frozen."""

from collections.abc import Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from czsl_bench.backbones.image import Depth
from czsl_bench.backbones.towers import Backbone
from czsl_bench.data.layout import Split
from czsl_bench.loading.cache import CachedFeatures, cached_features
from czsl_bench.loading.images import ImageTransform, Request, decode
from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes

_TRUNK_BATCH = 32


class Inputs:
    """One split's images. They come from the cache unless augmented, with the same values."""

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
    ) -> None:
        self.split, self.backbone, self.depth, self.workers = split, backbone, depth, workers
        self.transform = ImageTransform(backbone.image.preprocessing, augmentation)
        # Tokens are large, so they are kept at the run's precision; the plain path rounds alike.
        self.dtype = backbone.compute.dtype if isinstance(depth, int) else torch.float32
        saves_work = depth != "pixels" and (depth != 0 or not backbone.image.blocks)
        self.cached = (
            self._fill_cache(processes) if cache and saves_work and not augmentation else None
        )

    def batches(self, requests: Sequence[Request]) -> Iterator[Tensor]:
        """Yield each request's images as float32 on the run's device."""
        device = self.backbone.compute.device
        if self.cached is None:
            return (features.float() for features in self._computed(requests))
        return (self.cached[indices].to(device).float() for indices, _ in requests)

    def _computed(self, requests: Sequence[Request]) -> Iterator[Tensor]:
        for pixels in decode(self.split, self.transform, requests, self.workers):
            yield self._trunk(pixels.to(self.backbone.compute.device))

    @torch.no_grad()
    def _trunk(self, pixels: Tensor) -> Tensor:
        with self.backbone.compute.autocast():
            parts = [self.backbone.image.trunk(x, self.depth) for x in pixels.split(_TRUNK_BATCH)]
        return torch.cat(parts).to(self.dtype)

    def _fill_cache(self, processes: Processes) -> CachedFeatures:
        image, compute = self.backbone.image, self.backbone.compute
        key = {
            "backbone": ":".join(self.backbone.name.split(":")[:2]),
            "size": image.preprocessing.size,
            "depth": self.depth,
            "precision": compute.precision,
            "device": compute.device.type,
            "tower": image.fingerprint()[:16],
        }
        values = image.feature_width if self.depth == "pooled" else image.num_tokens * image.width

        def shards(ranges: list[range]) -> Iterator[Tensor]:
            pieces = [
                [(list(r[i : i + _TRUNK_BATCH]), 0) for i in range(0, len(r), _TRUNK_BATCH)]
                for r in ranges
            ]
            computed = self._computed([request for piece in pieces for request in piece])
            return (torch.cat(list(islice(computed, len(piece)))).cpu() for piece in pieces)

        size, label = values * self.dtype.itemsize, f"{self.split.name} features"
        return cached_features(key, self.split.content_hashes, size, shards, label, processes)

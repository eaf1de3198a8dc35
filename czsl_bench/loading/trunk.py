"""Runs the frozen part of an image tower, without gradients."""

from collections.abc import Collection, Iterator

import torch
from torch import Tensor

from czsl_bench.backbones.chunks import Chunks
from czsl_bench.backbones.image import Depth
from czsl_bench.backbones.towers import Backbone

_MOST_IMAGES = 32
# On a CPU, larger activations no longer fit the processor's cache.
_TOKENS_PER_THREAD = 1200


class Trunk:
    """Gives the features at several depths from one pass, each as a pass of its own would."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone, self.tower, self._chunks = backbone, backbone.image, Chunks(backbone)
        self.batch_size = _MOST_IMAGES
        if backbone.compute.device.type == "cpu":
            fitting = _TOKENS_PER_THREAD * torch.get_num_threads() // self.tower.num_tokens
            self.batch_size = min(max(fitting, 1), _MOST_IMAGES)

    def saves_work(self, depth: Depth) -> bool:
        """Say whether features at `depth` are worth keeping. A patch embedding is not."""
        return depth != "pixels" and (depth != 0 or not self.tower.blocks)

    def dtype(self, depth: Depth) -> torch.dtype:
        """Tokens are large, so they are rounded to the run's precision, whether cached or not."""
        return self.backbone.compute.dtype if isinstance(depth, int) else torch.float32

    def bytes_per_view(self, depth: Depth) -> int:
        tower = self.tower
        values = tower.feature_width if depth == "pooled" else tower.num_tokens * tower.width
        return values * self.dtype(depth).itemsize

    @torch.no_grad()
    def __call__(self, pixels: Tensor, depths: Collection[Depth]) -> dict[Depth, Tensor]:
        """Take pixels [B, 3, S, S] or [B, 1 + views, 3, S, S] to each of `depths`."""

        def in_pieces() -> list[dict[Depth, Tensor]]:
            pieces = pixels.flatten(0, -4).split(self._chunks.of(self.batch_size))
            with self.backbone.compute.autocast():
                return [dict(self._descend(piece, depths)) for piece in pieces]

        parts = self._chunks.fitting(in_pieces)
        return {
            depth: torch.cat([part[depth] for part in parts]).unflatten(0, pixels.shape[:-3])
            for depth in depths
        }

    def _descend(self, pixels: Tensor, depths: Collection[Depth]) -> Iterator[tuple[Depth, Tensor]]:
        """Go on from each depth's unrounded tokens to the next."""
        in_order: list[Depth] = [*sorted(depth for depth in depths if isinstance(depth, int))]
        if "pooled" in depths:
            in_order.append("pooled")
        done, *deeper = in_order
        x = self.tower.trunk(pixels, done)
        yield done, x.to(self.dtype(done))
        for depth in deeper:
            for block in self.tower.blocks[done : None if depth == "pooled" else depth]:
                x = block(x)
            yield depth, (self.tower.pool(x) if depth == "pooled" else x).to(self.dtype(depth))
            done = depth

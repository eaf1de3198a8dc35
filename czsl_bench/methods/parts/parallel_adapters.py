"""Troika's image adapters, which run parallel to each block's attention and MLP."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from czsl_bench.api import SITES, Backbone, Block, ImageTower, require
from czsl_bench.methods.parts.adapters import Bottleneck
from czsl_bench.methods.parts.recompute import block_runner


class ParallelAdapters(nn.Module):
    """Adapts the tower's last `count` blocks, or all of them."""

    def __init__(
        self, tower: ImageTower, hidden: int, dropout: float, count: int | None = None
    ) -> None:
        super().__init__()
        depth = len(tower.blocks)
        count = depth if count is None else count
        require(count <= depth, "method.adapted_blocks", count, f"at most the tower's {depth}")
        self.first = depth - count  # the index of the first adapted block
        self.blocks: Any = nn.ModuleList(
            nn.ModuleDict(
                {
                    site: Bottleneck(tower.width, hidden, dropout=dropout, scale=0.1)
                    for site in SITES
                }
            )
            for _ in range(count)
        )

    def outputs(self, backbone: Backbone, x: Tensor) -> Iterator[Tensor]:
        """Yield each adapted block's output [B, M, width], given the first one's input."""
        run = block_runner(x, len(self.blocks), backbone.compute.budget.image_tower)
        for block, adapters in zip(backbone.image.blocks[self.first :], self.blocks, strict=True):
            x = run(_adapted, block, adapters, x)
            yield x

    def last_output(self, backbone: Backbone, x: Tensor) -> Tensor:
        last = deque(self.outputs(backbone, x), maxlen=1)
        return last[0] if last else x

    def feature(self, backbone: Backbone, x: Tensor) -> Tensor:
        """Return the adapted tower's feature v [B, E]."""
        return backbone.image.pool(self.last_output(backbone, x)).float()

    def forward(self, backbone: Backbone, x: Tensor) -> Tensor:
        """Return P [B, 1 + patches, E]: the feature v, then the projected patches."""
        tower = backbone.image
        return tower.project(tower.summary_and_patches(self.last_output(backbone, x))).float()


def _adapted(block: Block, adapters: nn.ModuleDict, x: Tensor) -> Tensor:
    for site in SITES:
        x = x + getattr(block, site)(x) + adapters[site](x)
    return x

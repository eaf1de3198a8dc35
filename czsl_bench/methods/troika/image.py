"""The image side: adapters parallel to each block's attention and MLP, and the disentanglers."""

from typing import Any

from torch import Tensor, nn

from czsl_bench.api import SITES, Backbone, Block, ImageTower
from czsl_bench.methods.parts.adapters import Bottleneck
from czsl_bench.methods.parts.recompute import block_runner


class ParallelAdapters(nn.Module):
    def __init__(self, tower: ImageTower, hidden: int, dropout: float) -> None:
        super().__init__()
        self.blocks: Any = nn.ModuleList(
            nn.ModuleDict(
                {
                    site: Bottleneck(tower.width, hidden, dropout=dropout, scale=0.1)
                    for site in SITES
                }
            )
            for _ in tower.blocks
        )

    def forward(self, backbone: Backbone, x: Tensor) -> Tensor:
        """Map embedded tokens to P [B, 1 + patches, E]: the pair feature v_c, then the patches."""
        tower = backbone.image
        run = block_runner(x, len(tower.blocks), backbone.compute.budget.image_tower)
        for block, adapters in zip(tower.blocks, self.blocks, strict=True):
            x = run(_adapted, block, adapters, x)
        return tower.project(tower.summary_and_patches(x)).float()


def _adapted(block: Block, adapters: nn.ModuleDict, x: Tensor) -> Tensor:
    for site in SITES:
        x = x + getattr(block, site)(x) + adapters[site](x)
    return x


def disentangler(width: int, dropout: float) -> nn.Module:
    # BatchNorm would cancel a bias.
    linear = nn.Linear(width, width, bias=False)
    return nn.Sequential(linear, nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(dropout))

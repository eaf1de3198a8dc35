"""The image side: three streams through the tower's last blocks and their V-Adapters."""

from typing import Any

import torch
from torch import Tensor, nn

from czsl_bench.api import SITES, Block, Depth, ImageTower
from czsl_bench.methods.dcda.config import DCDAConfig, last_blocks, sites_of
from czsl_bench.methods.dcda.v_adapter import VAdapter
from czsl_bench.methods.parts.adapters import Bottleneck
from czsl_bench.methods.parts.recompute import Runner, block_runner, runner

_ALL = slice(None)


class ImageSide(nn.Module):
    def __init__(self, tower: ImageTower, config: DCDAConfig) -> None:
        super().__init__()
        depth, width = len(tower.blocks), tower.width
        self.pooled_tokens = tower.pooled_tokens
        adapted = (
            last_blocks("method.v_blocks", config.v_blocks, depth) if config.v_adapters else ()
        )
        self.v_adapters = nn.ModuleDict(
            {
                f"{block}_{site}": VAdapter(width, config.attend_across_batch)
                for block in adapted
                for site in sites_of(config.v_position)
            }
        )
        below = range(depth - len(adapted)) if config.image_tower == "adapters" else ()
        self.bottlenecks = nn.ModuleDict(
            {
                f"{block}_{site}": Bottleneck(width, max(width // config.bottleneck_ratio, 1))
                for block in below
                for site in SITES
            }
        )

        # An adapter outside a block leaves that block's own work frozen, so it is cached too.
        self.frozen_depth: Depth = "pooled"
        if config.image_tower == "finetuned":
            tower.requires_grad_(True)
            self.frozen_depth = "pixels"
        elif below:
            self.frozen_depth = 0
        elif adapted:
            self.frozen_depth = adapted[0] + (config.v_position == "outside")

    def forward(
        self, tower: ImageTower, streams: list[Tensor], memory: int | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return v, v_A and v_O [B, E], from [H] or [H, H_a, H_o] at the frozen depth.

        Backward recomputes each layer if keeping them would take more than `memory` bytes.
        """
        if self.frozen_depth == "pooled":
            return streams[0], streams[0], streams[0]
        done = self.frozen_depth
        if done == "pixels":
            streams, done = [tower.trunk(pixels, 0) for pixels in streams], 0
        passes = len(streams) * (len(tower.blocks) - done + len(self.v_adapters))
        run = runner(False) if memory is None else block_runner(streams[0], passes, memory)
        return self._read_out(tower, self._run_blocks(tower, streams, done, run), run)

    def _run_blocks(
        self, tower: ImageTower, streams: list[Tensor], done: int, run: Runner
    ) -> list[Tensor]:
        """Return the streams before the last V-Adapter, given the output of `done` blocks."""
        last = len(tower.blocks) - 1
        for index, block in enumerate(tower.blocks):
            for site in SITES:
                place = f"{index}_{site}"
                is_refined = place in self.v_adapters and place != f"{last}_feed"
                if index >= done:
                    # The last V-Adapter takes only the pooled tokens' queries from an auxiliary.
                    needed = self.pooled_tokens if index == last and not is_refined else _ALL
                    streams = [
                        run(self._half, place, block, x, tokens)
                        for x, tokens in zip(streams, (_ALL, needed, needed), strict=False)
                    ]
                if is_refined:
                    streams = self.v_adapters[place](streams, run)
        return streams

    def _half(self, place: str, block: Block, x: Tensor, tokens: slice) -> Tensor:
        """Return the states at `tokens` after a block's attention or its MLP."""
        h = block.attend_at(x, tokens) if place.endswith("attend") else block.feed(x[:, tokens])
        return (h + self.bottlenecks[place](h) if place in self.bottlenecks else h) + x[:, tokens]

    def _read_out(
        self, tower: ImageTower, streams: list[Tensor], run: Runner
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Pool v from H + H→A + H→O, v_A from H + H→A, and v_O from H + H→O."""
        if not self.v_adapters:
            return (v := tower.pool(streams[0])), v, v
        adapter: Any = self.v_adapters[f"{len(tower.blocks) - 1}_feed"]
        to_attr, to_obj = adapter.refine_target(streams, run, self.pooled_tokens)
        target = streams[0][:, self.pooled_tokens]
        views = torch.cat([target + to_attr + to_obj, target + to_attr, target + to_obj])
        v, v_attr, v_obj = run(tower.pool, views).chunk(3)
        return v, v_attr, v_obj

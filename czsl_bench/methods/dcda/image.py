"""The image side: V-Adapters, which refine an image by what it shares with two others."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from czsl_bench.api import SITES, Depth, ImageTower
from czsl_bench.methods.dcda.config import DCDAConfig, last_blocks, sites_of
from czsl_bench.methods.parts.adapters import Bottleneck, zero
from czsl_bench.methods.parts.attention import Attention, FeedForward
from czsl_bench.methods.parts.recompute import Runner, block_runner, runner

_ALL = slice(None)


class CrossAttention(nn.Module):
    """X(q, kv), over the tokens of one image. No skip from q: it belongs to the other image."""

    def __init__(self, width: int, across_batch: bool = False) -> None:
        super().__init__()
        self.across_batch = across_batch
        self.query_norm, self.memory_norm, self.feed_norm = (nn.LayerNorm(width) for _ in range(3))
        self.attention, self.feed = Attention(width), FeedForward(width, nn.GELU())
        zero(self.attention.output, self.feed.down)

    def forward(self, q: Tensor, kv: Tensor) -> Tensor:
        q, kv = self.query_norm(q), self.memory_norm(kv)
        if self.across_batch:  # q may hold only the first tokens, which are all that pooling reads
            z = self.attention(q.transpose(0, 1), kv[:, : q.shape[1]].transpose(0, 1))
            z = z.transpose(0, 1)
        else:
            z = self.attention(q, kv)
        return z + self.feed(self.feed_norm(z.float()))


class VAdapter(nn.Module):
    def __init__(self, width: int, across_batch: bool = False) -> None:
        super().__init__()
        self.for_attr = CrossAttention(width, across_batch)  # X_A
        self.for_obj = CrossAttention(width, across_batch)  # X_O

    def refine_target(
        self, streams: list[Tensor], run: Runner, tokens: slice = _ALL
    ) -> tuple[Tensor, Tensor]:
        """Return H→A and H→O at `tokens`. A lone stream is its own auxiliary."""
        target, same_attr, same_obj = streams if len(streams) == 3 else streams * 3
        to_attr = run(self.for_attr, same_attr[:, tokens], target)
        return to_attr, run(self.for_obj, same_obj[:, tokens], target)

    def forward(self, streams: list[Tensor], run: Runner) -> list[Tensor]:
        target, *auxiliaries = streams
        to_attr, to_obj = self.refine_target(streams, run)
        return [
            target + to_attr + to_obj,
            *(
                stream + run(cross, target, stream)
                for stream, cross in zip(auxiliaries, (self.for_attr, self.for_obj), strict=False)
            ),
        ]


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

        last = f"{len(tower.blocks) - 1}_feed"
        for index, block in enumerate(tower.blocks):
            for site in SITES:
                place = f"{index}_{site}"
                if place == last:  # from here on, an auxiliary only supplies queries
                    streams = [streams[0], *(x[:, self.pooled_tokens] for x in streams[1:])]
                if index >= done:
                    streams = [run(self._half, place, getattr(block, site), x) for x in streams]
                if place in self.v_adapters and place != last:
                    streams = self.v_adapters[place](streams, run)

        if not self.v_adapters:
            return (v := tower.pool(streams[0])), v, v
        adapter: Any = self.v_adapters[last]
        to_attr, to_obj = adapter.refine_target(streams, run, self.pooled_tokens)
        target = streams[0][:, self.pooled_tokens]
        views = torch.cat([target + to_attr + to_obj, target + to_attr, target + to_obj])
        v, v_attr, v_obj = run(tower.pool, views).chunk(3)
        return v, v_attr, v_obj

    def _half(self, place: str, half: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        h = half(x)
        return (h + self.bottlenecks[place](h) if place in self.bottlenecks else h) + x

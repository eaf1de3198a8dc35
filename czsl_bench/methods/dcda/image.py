"""The image side: V-Adapters, which refine an image by what it shares with two others."""

import torch
from torch import Tensor, nn

from czsl_bench.api import SITES, ImageTower
from czsl_bench.backbones.image import Depth
from czsl_bench.methods.dcda.config import DCDAConfig, last_blocks, sites_of
from czsl_bench.methods.parts.adapters import Bottleneck, zero
from czsl_bench.methods.parts.attention import Attention, FeedForward


class CrossAttention(nn.Module):
    """X(q, kv), over the tokens of one image. No skip from q: it belongs to the other image."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query_norm, self.memory_norm, self.feed_norm = (nn.LayerNorm(width) for _ in range(3))
        self.attention, self.feed = Attention(width), FeedForward(width, nn.GELU())
        zero(self.attention.output, self.feed.down)

    def forward(self, q: Tensor, kv: Tensor) -> Tensor:
        z = self.attention(self.query_norm(q), self.memory_norm(kv))
        return z + self.feed(self.feed_norm(z.float()))


class VAdapter(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.for_attr, self.for_obj = CrossAttention(width), CrossAttention(width)  # X_A, X_O

    def refine_target(self, streams: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return H→A and H→O. A lone stream is its own auxiliary."""
        target, same_attr, same_obj = streams if len(streams) == 3 else streams * 3
        return self.for_attr(same_attr, target), self.for_obj(same_obj, target)

    def forward(self, streams: list[Tensor]) -> list[Tensor]:
        target, *auxiliaries = streams
        to_attr, to_obj = self.refine_target(streams)
        return [
            target + to_attr + to_obj,
            *(
                stream + cross(target, stream)
                for stream, cross in zip(auxiliaries, (self.for_attr, self.for_obj), strict=False)
            ),
        ]


class ImageSide(nn.Module):
    def __init__(self, tower: ImageTower, config: DCDAConfig) -> None:
        super().__init__()
        depth, width = len(tower.blocks), tower.width
        adapted = (
            last_blocks("method.v_blocks", config.v_blocks, depth) if config.v_adapters else ()
        )
        self.v_adapters = nn.ModuleDict(
            {
                f"{block}_{site}": VAdapter(width)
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

    def forward(self, tower: ImageTower, streams: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Return v, v_A and v_O [B, E], from [H] or [H, H_a, H_o] at the frozen depth."""
        if self.frozen_depth == "pooled":
            return streams[0], streams[0], streams[0]
        done = self.frozen_depth
        if done == "pixels":
            streams, done = [tower.trunk(pixels, 0) for pixels in streams], 0

        last = f"{len(tower.blocks) - 1}_feed"
        for index, block in enumerate(tower.blocks):
            for site in SITES:
                place = f"{index}_{site}"
                if index >= done:
                    streams = [self._half(place, getattr(block, site)(x)) + x for x in streams]
                if place in self.v_adapters and place != last:
                    streams = self.v_adapters[place](streams)

        target = streams[0]
        if not self.v_adapters:
            return (v := tower.pool(target)), v, v
        to_attr, to_obj = self.v_adapters[last].refine_target(streams)  # type: ignore[operator]
        views = torch.cat([target + to_attr + to_obj, target + to_attr, target + to_obj])
        v, v_attr, v_obj = tower.pool(views).chunk(3)
        return v, v_attr, v_obj

    def _half(self, place: str, h: Tensor) -> Tensor:
        return h + self.bottlenecks[place](h) if place in self.bottlenecks else h

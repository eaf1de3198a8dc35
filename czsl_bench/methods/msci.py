"""MSCI (Wang et al., 2025): traction over the tower's first blocks, and then over its last."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import Backbone, Batch, Loss, Needs, Outputs, Task, require, require_at_least
from czsl_bench.methods.parts.adapted_prompts import (
    AdaptedConfig,
    Logits,
    ThreePrompts,
    inference_values,
    primitive_losses,
    primitive_product,
)
from czsl_bench.methods.parts.disentangler import disentangler
from czsl_bench.methods.parts.prompts import Textual
from czsl_bench.methods.parts.traction import TractionLayer, pulled_cosine

_PRODUCT_WEIGHTS = (1.0, 1.63, 8.1, 0.0)  # ρ as the release sets it, and as its open world acts


@dataclass
class MSCIConfig(AdaptedConfig):
    merged_blocks: int = 4  # m, at each end of the tower
    primitive_weight: float = 1.0  # u, the weight of the attribute and object losses
    product_weight: float = 1.0  # ρ
    search_weights: bool = True  # try other values of ρ on validation
    disentangler_dropout: float = 0.5
    merger_dropout: float = 0.1
    traction_dropout: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, "method", self, "merged_blocks")
        require_at_least(0, "method", self, "primitive_weight", "product_weight")


class Visual(NamedTuple):
    v: Tensor
    v_attr: Tensor
    v_obj: Tensor
    low: Tensor  # LN₁(P_low), [B, 1 + patches, E]
    high: Tensor  # LN₂(P_high)


def merger(blocks: int, width: int, dropout: float) -> nn.Module:
    if blocks == 1:
        return nn.Identity()
    linear = nn.Linear(blocks * width, width)
    return nn.Sequential(linear, nn.LayerNorm(width), nn.ReLU(), nn.Dropout(dropout))


class MSCI(ThreePrompts):
    Config = MSCIConfig

    @classmethod
    def needs(cls, config: MSCIConfig) -> Needs:
        return Needs(image_blocks=max(2 * config.merged_blocks, config.adapted_blocks or 0))

    def __init__(self, config: MSCIConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        width, m = backbone.image.feature_width, config.merged_blocks
        depth = len(backbone.image.blocks)
        require(2 * m <= depth, "method.merged_blocks", m, f"at most half the tower's {depth}")
        self.frozen_depth = 0  # the first blocks' outputs are needed, even if they are frozen
        self.to_attr = disentangler(width, config.disentangler_dropout)
        self.to_obj = disentangler(width, config.disentangler_dropout)
        self.merge_low = merger(m, width, config.merger_dropout)
        self.merge_high = merger(m, width, config.merger_dropout)
        self.low_norm, self.high_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.stages: Any = nn.ModuleList(
            TractionLayer(width, config.traction_dropout) for _ in range(2)
        )
        self.strengths = nn.Parameter(torch.full((2, width), 0.1))  # λ₁ and λ₂
        self.product_weight = config.product_weight
        if config.search_weights:
            values = inference_values(config.product_weight, _PRODUCT_WEIGHTS)
            self.inference_grid = {"product_weight": values}

    def block_outputs(self, x: Tensor) -> Iterator[Tensor]:
        for block in self.backbone.image.blocks[: self.adapters.first]:
            x = block(x)
            yield x
        yield from self.adapters.outputs(self.backbone, x)

    def encode(self, images: Tensor) -> Visual:
        tower, m = self.backbone.image, self.config.merged_blocks
        ends = []
        for index, x in enumerate(self.block_outputs(images)):
            if index < m or index >= len(tower.blocks) - m:
                ends.append(tower.project(tower.norm(x)))
        v = tower.pool(x).float()
        low = self.low_norm(self.merge_low(torch.cat(ends[:m], dim=-1)).float())
        high = self.high_norm(self.merge_high(torch.cat(ends[m:], dim=-1)).float())
        return Visual(v, self.to_attr(v), self.to_obj(v), low, high)

    def logits(self, encoded: Visual, prepared: Textual, columns: Tensor) -> Logits:
        """Return ℓ_c [B, C], ℓ_a [B, A] and ℓ_o [B, O]."""
        memories, strengths = (encoded.low, encoded.high), self.strengths.unbind()
        branches = (
            (encoded.v, prepared.t_pair[columns]),
            (encoded.v_attr, prepared.t_attr),
            (encoded.v_obj, prepared.t_obj),
        )
        scale, compute = self.backbone.logit_scale, self.backbone.compute
        return Logits._make(
            scale * pulled_cosine(v, t, self.stages, memories, strengths, compute)
            for v, t in branches
        )

    def score(self, encoded: Visual, prepared: Textual, columns: Tensor) -> Tensor:
        pair, attr, obj = self.once_for_grid(self.logits, encoded, prepared, columns)
        return pair + self.product_weight * primitive_product(attr, obj, prepared.pairs[columns])

    def loss_from(self, outputs: Outputs, batch: Batch) -> Loss:
        z = outputs.logits
        return {
            "pair": F.cross_entropy(z["pair"], batch.seen_idx),
            "primitives": self.config.primitive_weight
            * primitive_losses(z["attr"], z["obj"], batch),
        }

    def primitive_features(self, encoded: Visual) -> tuple[Tensor, Tensor]:
        return encoded.v_attr, encoded.v_obj

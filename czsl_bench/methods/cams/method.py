"""CAMS's score and loss."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import Backbone, Batch, Loss, Outputs, Task, cosine, require, require_at_least
from czsl_bench.methods.cams.latents import Branches, GatedReader
from czsl_bench.methods.parts.adapted_prompts import (
    AdaptedConfig,
    ThreePrompts,
    inference_values,
    primitive_losses,
    primitive_product,
)
from czsl_bench.methods.parts.prompts import Textual

_GLOBAL_WEIGHTS = (0.5, 0.65, 0.85, 1.0)


@dataclass
class CAMSConfig(AdaptedConfig):
    adapted_blocks: int | None = 8  # m: the latents read each of these blocks
    latents: int = 32
    global_weight: float = 0.85  # β
    search_weights: bool = True  # try other values of β on validation
    primitive_weight: float = 0.5  # of the attribute and object losses
    feature_dropout: float = 0.5  # on the latents as they start, and on the three features
    block_dropout: float = 0.1
    attr_prompts: bool = True  # off: all attributes have one prompt, as released

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, "method", self, "adapted_blocks", "latents")
        require_at_least(0, "method", self, "primitive_weight")
        require(0 <= self.global_weight <= 1, "method.global_weight", self.global_weight, "0 to 1")


class Visual(NamedTuple):
    v: Tensor
    f_pair: Tensor
    f_attr: Tensor
    f_obj: Tensor


class Logits(NamedTuple):
    tower: Tensor  # z_g, from the tower's own feature
    pair: Tensor  # z_c
    attr: Tensor
    obj: Tensor


class CAMS(ThreePrompts):
    Config = CAMSConfig

    def __init__(self, config: CAMSConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        tower = backbone.image
        self.latents = nn.Parameter(torch.randn(config.latents, tower.width))
        self.reader = GatedReader(tower.width, config.block_dropout)  # shared by the m blocks
        self.branches = Branches(tower.width, tower.feature_width, config.block_dropout)
        self.feature_dropout = nn.Dropout(config.feature_dropout)
        self.scale = nn.Parameter(torch.tensor(backbone.logit_scale))  # s′
        self.global_weight = config.global_weight
        if config.search_weights:
            values = inference_values(config.global_weight, _GLOBAL_WEIGHTS)
            self.inference_grid = {"global_weight": values}

    def prompt_slots(self, pairs: Tensor) -> list[Tensor]:
        pair_slots, attr_slots, obj_slots = super().prompt_slots(pairs)
        if not self.config.attr_prompts:
            attr_slots = attr_slots[:, :0]
        return [pair_slots, attr_slots, obj_slots]

    def encode(self, images: Tensor) -> Visual:
        latents = self.feature_dropout(self.latents).expand(len(images), -1, -1)
        for tokens in self.adapters.outputs(self.backbone, images):
            latents = self.reader(latents, tokens)
        features = self.feature_dropout(self.branches(latents))
        return Visual(self.backbone.image.pool(tokens), *features)

    def logits(self, encoded: Visual, prepared: Textual, columns: Tensor) -> Logits:
        t_pair = prepared.t_pair[columns]
        classifiers = t_pair, t_pair, prepared.t_attr, prepared.t_obj
        return Logits._make(
            self.scale * cosine(f, t) for f, t in zip(encoded, classifiers, strict=True)
        )

    def score(self, encoded: Visual, prepared: Textual, columns: Tensor) -> Tensor:
        z_global, z_pair, z_attr, z_obj = self.once_for_grid(
            self.logits, encoded, prepared, columns
        )
        mixed = self.global_weight * z_global + (1 - self.global_weight) * z_pair
        return mixed + primitive_product(z_attr, z_obj, prepared.pairs[columns])

    def loss_from(self, outputs: Outputs, batch: Batch) -> Loss:
        z = outputs.logits
        return {
            "global": F.cross_entropy(z["tower"], batch.seen_idx),
            "pair": F.cross_entropy(z["pair"], batch.seen_idx),
            "primitives": self.config.primitive_weight
            * primitive_losses(z["attr"], z["obj"], batch),
        }

    def primitive_features(self, encoded: Visual) -> tuple[Tensor, Tensor]:
        return encoded.f_attr, encoded.f_obj

"""IMAX's five logits, its score and its loss."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import Backbone, Batch, Loss, Outputs, Task, cosine, require_at_least
from czsl_bench.methods.imax.layers import GatedPooling, distance_to_objects, mlp
from czsl_bench.methods.parts.adapted_prompts import (
    AdaptedConfig,
    ThreePrompts,
    inference_values,
    primitive_losses,
    primitive_product,
)
from czsl_bench.methods.parts.prompts import Textual

_COMPLEX_WEIGHTS = (0.1, 0.3, 0.4)  # the release's score has the first, its recipes the others


@dataclass
class IMAXConfig(AdaptedConfig):
    primitive_weight: float = 1.0  # u, the weight of the attribute and object losses
    composed_weight: float = 0.1  # of z_m in the score
    complex_weight: float = 0.1  # of z_x in the score
    search_weights: bool = True  # try other weights of z_x on validation
    pooling_dropout: float = 0.3
    head_dropout: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, "method", self, "primitive_weight", "composed_weight", "complex_weight")


class Visual(NamedTuple):
    v: Tensor
    pooled_attr: Tensor
    f_obj: Tensor
    mean: Tensor  # of Z, over the patches
    variance: Tensor


class Logits(NamedTuple):
    pair: Tensor  # z_c
    composed: Tensor  # z_m
    complex: Tensor  # z_x
    attr: Tensor
    obj: Tensor


class IMAX(ThreePrompts):
    Config = IMAXConfig

    def __init__(self, config: IMAXConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        width, dropout = backbone.image.feature_width, config.head_dropout
        self.pool_attr = GatedPooling(width, config.pooling_dropout)
        self.pool_obj = GatedPooling(width, config.pooling_dropout)
        self.filter = nn.Linear(width, width, bias=False)  # W′
        self.to_attr, self.composer = mlp(2 * width, width, dropout), mlp(2 * width, width, dropout)
        self.image_real, self.image_imag = mlp(width, width, dropout), mlp(width, width, dropout)
        self.text_real, self.text_imag = nn.Linear(width, width), nn.Linear(width, width)
        self.complex_weight = config.complex_weight
        if config.search_weights:
            values = inference_values(config.complex_weight, _COMPLEX_WEIGHTS)
            self.inference_grid = {"complex_weight": values}

    def encode(self, images: Tensor) -> Visual:
        tokens = self.adapters(self.backbone, images)
        v, patches = tokens[:, 0], F.normalize(tokens[:, 1:], dim=-1)
        variance, mean = torch.var_mean(self.filter(patches).float(), dim=1, correction=0)
        return Visual(v, self.pool_attr(v, patches), self.pool_obj(v, patches), mean, variance)

    def attr_feature(self, encoded: Visual, t_obj: Tensor) -> Tensor:
        """Return f_a, which is read with the help of the objects' prompts."""
        shares = cosine(encoded.f_obj, t_obj).softmax(dim=1).detach()  # ω, without the logit scale
        distances = distance_to_objects(encoded.mean, encoded.variance, t_obj)
        expected = (shares[..., None] * distances).sum(dim=1)
        return F.normalize(self.to_attr(torch.cat([encoded.pooled_attr, expected], dim=1)).float())

    def complex_logits(self, f_attr: Tensor, f_obj: Tensor, text: Textual, pairs: Tensor) -> Tensor:
        """Return z_x [B, C]: the real part of x·ȳ, less its imaginary part."""
        x = torch.cat([self.image_real(f_obj), self.image_imag(f_attr)])
        real_obj, imag_obj = self.scaled_cosine(x, self.text_real(text.t_obj)).chunk(2)
        real_attr, imag_attr = self.scaled_cosine(x, self.text_imag(text.t_attr)).chunk(2)
        attr_idx, obj_idx = pairs.unbind(dim=1)
        return (real_obj - imag_obj)[:, obj_idx] + (real_attr + imag_attr)[:, attr_idx]

    def logits(self, encoded: Visual, prepared: Textual, columns: Tensor) -> Logits:
        f_attr, f_obj = self.attr_feature(encoded, prepared.t_obj), encoded.f_obj
        composed = self.composer(F.normalize(torch.cat([f_attr, f_obj], dim=1)))
        t_pair = prepared.t_pair[columns]
        return Logits(
            self.scaled_cosine(encoded.v, t_pair),
            self.scaled_cosine(composed, t_pair),
            self.complex_logits(f_attr, f_obj, prepared, prepared.pairs[columns]),
            self.scaled_cosine(f_attr, prepared.t_attr),
            self.scaled_cosine(f_obj, prepared.t_obj),
        )

    def score(self, encoded: Visual, prepared: Textual, columns: Tensor) -> Tensor:
        z = self.once_for_grid(self.logits, encoded, prepared, columns)
        return (
            z.pair
            + self.config.composed_weight * z.composed
            + self.complex_weight * z.complex
            + primitive_product(z.attr, z.obj, prepared.pairs[columns])
        )

    def loss_from(self, outputs: Outputs, batch: Batch) -> Loss:
        z = outputs.logits
        return {
            "pair": F.cross_entropy(z["pair"], batch.seen_idx),
            "composed": F.cross_entropy(z["composed"], batch.seen_idx),
            "complex": F.cross_entropy(z["complex"], batch.seen_idx),
            "primitives": self.config.primitive_weight
            * primitive_losses(z["attr"], z["obj"], batch),
        }

    def primitive_features(self, encoded: Visual) -> tuple[Tensor, Tensor]:
        return encoded.pooled_attr, encoded.f_obj

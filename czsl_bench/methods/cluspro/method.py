"""ClusPro's score and loss. Evaluation never reads the prototypes."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import (
    Backbone,
    Batch,
    Loss,
    Outputs,
    Task,
    full_precision,
    require,
    require_at_least,
)
from czsl_bench.methods.cluspro.clustering import assign, move_prototypes
from czsl_bench.methods.cluspro.hsic import normalised_hsic
from czsl_bench.methods.parts.adapted_prompts import (
    AdaptedConfig,
    Logits,
    ThreePrompts,
    primitive_losses,
    primitive_product,
)
from czsl_bench.methods.parts.disentangler import disentangler
from czsl_bench.methods.parts.prompts import Textual


@dataclass
class ClusProConfig(AdaptedConfig):
    prototypes: int = 5  # K, for each primitive
    momentum: float = 0.99  # of the prototypes
    coherence: float = 1.0  # κ: how strongly similar images are drawn to one prototype
    temperature: float = 0.1
    primitive_weight: float = 1.0  # of the attribute and object losses
    contrast_weight: float = 0.2
    decorrelation_weight: float = 0.5
    disentangler_dropout: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, "method", self, "prototypes")
        require_at_least(1e-3, "method", self, "temperature")
        weights = "primitive_weight", "contrast_weight", "decorrelation_weight"
        require_at_least(0, "method", self, "coherence", *weights)
        require(0 <= self.momentum <= 1, "method.momentum", self.momentum, "0 to 1")


class Visual(NamedTuple):
    v: Tensor
    f_attr: Tensor
    f_obj: Tensor


class ClusPro(ThreePrompts):
    Config = ClusProConfig
    named_rows = {"prototypes": "primitives"}  # only training reads them
    prototypes: Tensor  # [A + O, K, E], of unit length

    def __init__(self, config: ClusProConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        width, dropout = backbone.image.feature_width, config.disentangler_dropout
        self.to_attr = nn.Sequential(disentangler(width, dropout), disentangler(width, dropout))
        self.to_obj = nn.Sequential(disentangler(width, dropout), disentangler(width, dropout))
        drawn = torch.randn(len(self.vocabulary), config.prototypes, width)
        self.register_buffer("prototypes", F.normalize(drawn, dim=-1))

    def encode(self, images: Tensor) -> Visual:
        v = self.adapters.feature(self.backbone, images)
        return Visual(v, self.to_attr(v), self.to_obj(v))

    def logits(self, encoded: Visual, prepared: Textual, columns: Tensor) -> Logits:
        """Return z_c [B, C], z_a [B, A] and z_o [B, O]."""
        classifiers = prepared.t_pair[columns], prepared.t_attr, prepared.t_obj
        return Logits._make(map(self.scaled_cosine, encoded, classifiers))

    def score(self, encoded: Visual, prepared: Textual, columns: Tensor) -> Tensor:
        z_pair, z_attr, z_obj = self.logits(encoded, prepared, columns)
        return z_pair + primitive_product(z_attr, z_obj, prepared.pairs[columns])

    @torch.no_grad()
    def cluster(self, features: Tensor, primitives: Tensor) -> Tensor:
        """Assign each image a prototype of its primitive and, in training, move the prototypes."""
        rows = assign(features, primitives, self.prototypes, self.config.coherence)
        if self.training:
            move_prototypes(self.prototypes, features, rows, self.config.momentum)
        return rows

    def prototype_losses(self, encoded: Visual, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the contrast and the decorrelation, over the whole batch of all processes."""
        f_attr = batch.gather(F.normalize(encoded.f_attr.float()))
        f_obj = batch.gather(F.normalize(encoded.f_obj.float()))
        attr_rows = self.cluster(f_attr, batch.gather(batch.attr_idx))
        obj_rows = self.cluster(f_obj, self.task.num_attrs + batch.gather(batch.obj_idx))
        prototypes = self.prototypes.flatten(0, 1).clone()
        keys = prototypes.T / self.config.temperature
        return (
            F.cross_entropy(f_attr @ keys, attr_rows) + F.cross_entropy(f_obj @ keys, obj_rows),
            normalised_hsic(f_attr, prototypes[obj_rows])
            + normalised_hsic(f_obj, prototypes[attr_rows]),
        )

    def loss_from(self, outputs: Outputs, batch: Batch) -> Loss:
        z, config = outputs.logits, self.config
        with full_precision(self.device):
            contrast, decorrelation = self.prototype_losses(outputs.encoded, batch)
        return {
            "pair": F.cross_entropy(z["pair"], batch.seen_idx),
            "primitives": config.primitive_weight * primitive_losses(z["attr"], z["obj"], batch),
            "contrast": config.contrast_weight * contrast,
            "decorrelation": config.decorrelation_weight * decorrelation,
        }

    def primitive_features(self, encoded: Visual) -> tuple[Tensor, Tensor]:
        return encoded.f_attr, encoded.f_obj

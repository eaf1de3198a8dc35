"""Troika's three branches, its score and its loss."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import Backbone, Batch, Outputs, Release, Task, require_at_least
from czsl_bench.methods.parts.adapted_prompts import (
    AdaptedConfig,
    Logits,
    ThreePrompts,
    primitive_losses,
    primitive_product,
)
from czsl_bench.methods.parts.disentangler import disentangler
from czsl_bench.methods.parts.prompts import Textual
from czsl_bench.methods.parts.traction import Traction
from czsl_bench.methods.troika.release import implied_settings, trained_tensors


@dataclass
class TroikaConfig(AdaptedConfig):
    traction_layers: int = 2
    primitive_weight: float = 1.0  # w, the weight of the attribute and object losses
    disentangler_dropout: float = 0.5
    traction_dropout: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, "method", self, "traction_layers")
        require_at_least(0, "method", self, "primitive_weight")


class Visual(NamedTuple):
    patches: Tensor  # P; its first token is v_c
    v_attr: Tensor
    v_obj: Tensor

    @property
    def v(self) -> Tensor:
        return self.patches[:, 0]


class Troika(ThreePrompts):
    Config = TroikaConfig

    def __init__(self, config: TroikaConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        width = backbone.image.feature_width
        self.to_attr = disentangler(width, config.disentangler_dropout)
        self.to_obj = disentangler(width, config.disentangler_dropout)
        self.patch_norm = nn.LayerNorm(width)
        self.traction = Traction(width, config.traction_layers, config.traction_dropout)

    def head_parameters(self) -> Iterable[nn.Parameter]:
        """Name them, so that a subclass can add groups of its own to `param_groups`."""
        heads = [self.to_attr, self.to_obj, self.patch_norm, self.traction]
        return nn.ModuleList(heads).parameters()

    def encode(self, images: Tensor) -> Visual:
        patches = self.adapters(self.backbone, images)
        return Visual(patches, self.to_attr(patches[:, 0]), self.to_obj(patches[:, 0]))

    def logits(self, encoded: Visual, prepared: Textual, columns: Tensor) -> Logits:
        """Return ℓ_c [B, C], ℓ_a [B, A] and ℓ_o [B, O]."""
        patches, logits = encoded.patches, []
        for v, t in (
            (encoded.v, prepared.t_pair[columns]),
            (encoded.v_attr, prepared.t_attr),
            (encoded.v_obj, prepared.t_obj),
        ):
            # As in the release, each branch normalises the previous branch's patches again.
            patches = self.patch_norm(patches)
            cosines = self.traction(v, patches, t, self.backbone.compute)
            logits.append(self.backbone.logit_scale * cosines)
        return Logits(*logits)

    def score(self, encoded: Visual, prepared: Textual, columns: Tensor) -> Tensor:
        pair, attr, obj = self.logits(encoded, prepared, columns)
        return pair + primitive_product(attr, obj, prepared.pairs[columns])

    def loss_from(self, outputs: Outputs, batch: Batch) -> Tensor:
        z = outputs.logits
        primitives = primitive_losses(z["attr"], z["obj"], batch)
        return (
            F.cross_entropy(z["pair"], batch.seen_idx) + self.config.primitive_weight * primitives
        )

    def primitive_features(self, encoded: Visual) -> tuple[Tensor, Tensor]:
        return encoded.v_attr, encoded.v_obj

    @classmethod
    def release_settings(cls, release: Release) -> dict[str, Any]:
        return implied_settings(release)

    def from_release(self, release: Release) -> dict[str, Tensor]:
        return trained_tensors(release)

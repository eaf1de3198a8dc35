"""TOMCAT's base model, and the method that adapts it."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from czsl_bench.api import Needs, require_at_least
from czsl_bench.methods.parts.adapted_prompts import AdaptedConfig, AdaptedPrompts
from czsl_bench.methods.parts.prompts import primitive_rows, soft_prompts
from czsl_bench.methods.tomcat.adaptation import Adaptation, AdaptationConfig


class TOMCATBase(AdaptedPrompts):
    """One prompt for each pair, and the adapted tower. It has no primitive branch."""

    Config: ClassVar[Any] = AdaptedConfig

    def prepare(self, pairs: Tensor) -> Any:
        slots = primitive_rows(self.on_cpu(pairs), self.task)
        table = self.dropout(self.vocabulary)
        return self.backbone.text(*soft_prompts(self.contexts[0], table, slots))

    def encode(self, images: Tensor) -> Tensor:
        return self.adapters.feature(self.backbone, images)


@dataclass
class TOMCATConfig(AdaptationConfig, AdaptedConfig):
    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, "method", self, "queue_size")
        weights = "queue_weight", "sharpness", "gate_scale", "alignment_weight"
        require_at_least(0, "method", self, "test_lr", "test_weight_decay", *weights)


class TOMCAT(TOMCATBase):
    Config = TOMCATConfig

    @classmethod
    def needs(cls, config: TOMCATConfig) -> Needs:
        return replace(super().needs(config), transductive=True, trained_as="tomcat_base")

    def prepare(self, pairs: Tensor) -> Any:
        """In evaluation, start adapting afresh. The core calls this for each split and world."""
        t = super().prepare(pairs)
        if self.training:
            return t
        return Adaptation(F.normalize(t), self.backbone.logit_scale, self.config)

    def score(self, encoded: Tensor, prepared: Any, columns: Tensor) -> Tensor:
        if self.training:
            return super().score(encoded, prepared, columns)
        return torch.stack([prepared.score_and_learn(v) for v in F.normalize(encoded)])[:, columns]

    def held_bytes(self, pairs: Tensor, training: bool) -> int:
        # Beside t, adapting holds Δ, its gradient, AdamW's two moments, and t̃ with its gradient.
        copies = 3 if training else 9
        return copies * len(pairs) * self.backbone.image.feature_width * 4

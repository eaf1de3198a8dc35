"""Probes: p(attr, obj | image) = p(attr | image) · p(obj | image), on frozen features."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import Backbone, Batch, ConfigError, Method, Task, cosine


@dataclass
class ProbesConfig:
    scale: float = 20.0  # turns cosines into logits
    dropout: float = 0.1

    def __post_init__(self) -> None:
        if not (self.scale > 0 and 0 <= self.dropout < 1):
            raise ConfigError("Set method.scale above 0, and method.dropout from 0 to below 1.")


class Probe(nn.Module):
    """A cosine classifier whose classes start as the text features of their names."""

    def __init__(self, backbone: Backbone, names: Sequence[str], config: ProbesConfig) -> None:
        super().__init__()
        text = backbone.text
        prompts = text.pieces([f"a photo of {name}" for name in names])
        self.classes = nn.Parameter(F.normalize(text(prompts), dim=1))  # [N, E]
        self.dropout, self.scale = nn.Dropout(config.dropout), config.scale

    def forward(self, features: Tensor) -> Tensor:
        """Return log-probabilities [B, N] for features [B, E]."""
        return (self.scale * cosine(self.dropout(features), self.classes)).log_softmax(dim=1)


class Probes(Method):
    Config = ProbesConfig
    named_rows = {"attr_probe.classes": "attrs", "obj_probe.classes": "objs"}  # for transfer
    frozen_depth = "pooled"  # the core runs the image tower once, and caches its features

    def __init__(self, config: ProbesConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        self.attr_probe = Probe(backbone, task.attrs, config)
        self.obj_probe = Probe(backbone, task.objs, config)

    def prepare(self, pairs: Tensor) -> Tensor:
        return pairs

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.attr_probe(images), self.obj_probe(images)  # [B, A], [B, O]

    def score(self, encoded: tuple[Tensor, Tensor], prepared: Tensor, columns: Tensor) -> Tensor:
        attr_logp, obj_logp = encoded
        attr_idx, obj_idx = prepared[columns].unbind(dim=1)
        return attr_logp[:, attr_idx] + obj_logp[:, obj_idx]  # [B, C]

    def loss(self, batch: Batch) -> Tensor:
        attr_logp, obj_logp = self.encode(batch.images)
        return F.nll_loss(attr_logp, batch.attr_idx) + F.nll_loss(obj_logp, batch.obj_idx)

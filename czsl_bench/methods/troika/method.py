"""Troika's three branches, its score and its loss."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import (
    Backbone,
    Batch,
    ConfigError,
    Method,
    Task,
    join,
    require_at_least,
    require_dropout,
    stack,
)
from czsl_bench.methods.parts.prompts import primitive_embeddings, primitive_rows, word_embeddings
from czsl_bench.methods.troika.image import ParallelAdapters, disentangler
from czsl_bench.methods.troika.traction import Traction


@dataclass
class TroikaConfig:
    adapter_width: int = 64
    traction_layers: int = 2
    primitive_weight: float = 1.0  # w, the weight of the attribute and object losses
    adapter_dropout: float = 0.1
    disentangler_dropout: float = 0.5
    primitive_dropout: float = 0.3
    traction_dropout: float = 0.0
    prompt_lr: float | None = None  # None: train.lr
    adapter_lr: float | None = None

    def __post_init__(self) -> None:
        require_at_least(1, "method", self, "adapter_width", "traction_layers")
        require_at_least(0, "method", self, "primitive_weight", "prompt_lr", "adapter_lr")
        require_dropout(self, *(name for name in vars(self) if name.endswith("_dropout")))


class Visual(NamedTuple):
    patches: Tensor  # P; its first token is v_c
    v_attr: Tensor
    v_obj: Tensor


class Textual(NamedTuple):
    pairs: Tensor
    t_pair: Tensor  # all three normalised
    t_attr: Tensor
    t_obj: Tensor


class Troika(Method):
    Config = TroikaConfig
    frozen_depth = 0

    def __init__(self, config: TroikaConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        width = backbone.image.feature_width
        self.vocabulary = nn.Parameter(primitive_embeddings(backbone.text, task))
        self.contexts = nn.Parameter(word_embeddings(backbone.text).repeat(3, 1, 1))  # per branch
        self.dropout = nn.Dropout(config.primitive_dropout)
        self.adapters = ParallelAdapters(
            backbone.image, config.adapter_width, config.adapter_dropout
        )
        self.to_attr = disentangler(width, config.disentangler_dropout)
        self.to_obj = disentangler(width, config.disentangler_dropout)
        self.patch_norm = nn.LayerNorm(width)
        self.traction = Traction(width, config.traction_layers, config.traction_dropout)

    def param_groups(self) -> list[dict[str, Any]]:
        heads = nn.ModuleList([self.to_attr, self.to_obj, self.patch_norm, self.traction])
        groups = (
            ([self.vocabulary, self.contexts], self.config.prompt_lr),
            (list(self.adapters.parameters()), self.config.adapter_lr),
            (list(heads.parameters()), None),
        )
        return [{"params": params} | ({} if lr is None else {"lr": lr}) for params, lr in groups]

    def prepare(self, pairs: Tensor) -> Textual:
        table = torch.cat([self.dropout(self.vocabulary), self.contexts.flatten(0, 1)])
        counts = [self.task.num_attrs, self.task.num_objs]
        rows = torch.arange(len(table), device=table.device)
        primitives, contexts = rows[: sum(counts), None], rows[sum(counts) :].view(3, 1, -1)
        slots = primitive_rows(pairs, self.task), *primitives.split(counts)
        bodies = stack(*(join(*parts) for parts in zip(contexts, slots, strict=True)))
        features = F.normalize(self.backbone.text(bodies, table), dim=-1)
        return Textual(pairs, *features.split([len(pairs), *counts]))

    def encode(self, images: Tensor) -> Visual:
        patches = self.adapters(self.backbone, images)
        return Visual(patches, self.to_attr(patches[:, 0]), self.to_obj(patches[:, 0]))

    def logits(self, encoded: Visual, prepared: Textual, columns: Tensor) -> list[Tensor]:
        """Return ℓ_c [B, C], ℓ_a [B, A] and ℓ_o [B, O]."""
        patches, logits = encoded.patches, []
        for v, t in (
            (patches[:, 0], prepared.t_pair[columns]),
            (encoded.v_attr, prepared.t_attr),
            (encoded.v_obj, prepared.t_obj),
        ):
            # As in the release, each branch normalises the previous branch's patches again.
            patches = self.patch_norm(patches)
            cosines = self.traction(v, patches, t, self.backbone.compute)
            logits.append(self.backbone.logit_scale * cosines)
        return logits

    def score(self, encoded: Visual, prepared: Textual, columns: Tensor) -> Tensor:
        pair, attr, obj = self.logits(encoded, prepared, columns)
        attr_idx, obj_idx = prepared.pairs[columns].unbind(dim=1)
        return pair + attr.softmax(dim=1)[:, attr_idx] * obj.softmax(dim=1)[:, obj_idx]

    def loss(self, batch: Batch) -> Tensor:
        if self.training and len(batch.images) < 2:
            raise ConfigError(
                "Troika's BatchNorm can't train on one image. Set train.batch_size to 2 or more."
            )
        columns = torch.arange(len(self.seen_pairs), device=self.device)
        pair, attr, obj = self.logits(self.encode(batch.images), self.prepare_seen(), columns)
        primitives = F.cross_entropy(attr, batch.attr_idx) + F.cross_entropy(obj, batch.obj_idx)
        return F.cross_entropy(pair, batch.seen_idx) + self.config.primitive_weight * primitives

    def primitive_features(self, encoded: Visual) -> tuple[Tensor, Tensor]:
        return encoded.v_attr, encoded.v_obj

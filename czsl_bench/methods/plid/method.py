"""PLID's score and loss."""

from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import (
    Backbone,
    Batch,
    Loss,
    Method,
    Needs,
    Outputs,
    Task,
    cosine,
    full_precision,
)
from czsl_bench.methods.parts import prompts
from czsl_bench.methods.parts.adapted_prompts import primitive_losses
from czsl_bench.methods.parts.attention import FeedForward, QuickGELU, heads_for
from czsl_bench.methods.parts.fusion import Cross
from czsl_bench.methods.parts.prompts import Textual
from czsl_bench.methods.parts.recompute import block_runner
from czsl_bench.methods.plid.config import PLIDConfig
from czsl_bench.methods.plid.descriptions import Descriptions
from czsl_bench.methods.plid.margin import group_means, margins, unit_samples

_CHUNK_SENTENCES = 8192  # encoded at once; all of open-world C-GQA's would take 55 GB
_MIX_PRIOR = (1.0, 9.0)  # λ is drawn from this Beta distribution in training


class Visual(NamedTuple):
    v: Tensor  # v′
    f_attr: Tensor
    f_obj: Tensor


def refiner(width: int, dropout: float) -> Cross:
    """Return X: DFSP's Cross, with dropout on the attention weights and after both MLP layers."""
    block = Cross(width, heads=heads_for(width), attention_dropout=dropout)
    feed = block.mlp.get_submodule("1")
    feed.activation = nn.Sequential(nn.Dropout(dropout), QuickGELU())
    block.mlp.append(nn.Dropout(dropout))
    return block


class PLID(Method):
    Config = PLIDConfig
    named_rows = {"vocabulary": "primitives"}
    needs_text_tower = True

    @classmethod
    def needs(cls, config: PLIDConfig) -> Needs:
        return Needs(views=config.views, image_blocks=int(config.tune_last_block))

    def __init__(self, config: PLIDConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        text, width = backbone.text, backbone.image.feature_width
        self.descriptions = Descriptions(config.descriptions, config.descriptions_per_pair, task)
        written_by = f", by {config.description_source}" if config.description_source else ""
        self.side_information = (f"descriptions: {self.descriptions.origin}{written_by}",)
        self.context = nn.Parameter(prompts.word_embeddings(text))
        self.vocabulary = nn.Parameter(prompts.primitive_embeddings(text, task))
        self.dropout = nn.Dropout(config.primitive_dropout)
        self.refine_text = refiner(width, config.block_dropout)  # X
        self.refine_image = refiner(width, config.block_dropout) if config.views else None  # X′
        self.to_attr = FeedForward(width, QuickGELU(), config.head_dropout)
        self.to_obj = FeedForward(width, QuickGELU(), config.head_dropout)
        if config.tune_last_block:
            backbone.image.blocks[-1].requires_grad_(True)
            self.frozen_depth = len(backbone.image.blocks) - 1

    def param_groups(self) -> list[dict[str, Any]]:
        prompt = [self.context, self.vocabulary]
        trained = (param for param in self.parameters() if param.requires_grad)
        others = [param for param in trained if not any(param is each for each in prompt)]
        rate = {} if self.config.prompt_lr is None else {"lr": self.config.prompt_lr}
        return [{"params": prompt, **rate}, {"params": others}]

    def require_candidates(self, pairs: Tensor) -> None:
        self.descriptions.require(pairs)

    @cached_property
    def seen_descriptions(self) -> Tensor:
        """D [S, N, E] of the seen pairs, which every training step reads."""
        with self.backbone.compute.autocast():
            return self.descriptions.features(self.backbone.text, self.task.seen_pairs)

    def refined(self, t: Tensor, pairs: Tensor) -> Tensor:
        """Return t′: each prompt's feature after it attends to its pair's descriptions."""
        if pairs is self.seen_pairs:
            return self.refine_text(t[:, None], self.seen_descriptions)[:, 0]
        size, refined = max(_CHUNK_SENTENCES // self.descriptions.count, 1), []
        for own, chunk in zip(t.split(size), pairs.cpu().split(size), strict=True):
            descriptions = self.descriptions.features(self.backbone.text, chunk)
            refined.append(self.refine_text(own[:, None], descriptions)[:, 0])
        return torch.cat(refined)

    def by_primitive(self, values: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """Average `values` [P, …] over each attribute's pairs, and over each object's."""
        return (
            group_means(values, pairs[:, 0], self.task.num_attrs),
            group_means(values, pairs[:, 1], self.task.num_objs),
        )

    def prepare(self, pairs: Tensor) -> Textual:
        slots = prompts.primitive_rows(self.on_cpu(pairs), self.task)
        table = self.dropout(self.vocabulary)
        t = self.backbone.text(*prompts.soft_prompts(self.context, table, slots))
        t = self.refined(t, pairs)
        return Textual(pairs, t, *self.by_primitive(t, pairs))

    def encode(self, images: Tensor) -> Visual:
        features = images.flatten(0, 1) if self.config.views else images
        if self.config.tune_last_block:
            tower, budget = self.backbone.image, self.backbone.compute.budget.image_tower
            features = tower.pool(block_runner(features, 1, budget)(tower.blocks[-1], features))
        v, views = features.float().unflatten(0, (len(images), -1)).tensor_split([1], dim=1)
        if self.refine_image:
            v = v + self.refine_image(v, views)  # the block has a skip too, so v_0 counts twice
        return Visual(v[:, 0], self.to_attr(v[:, 0]), self.to_obj(v[:, 0]))

    def logits(
        self, encoded: Visual, prepared: Textual, columns: Tensor, mix: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return z̃ [B, C], z_a [B, A] and z_o [B, O]."""
        classifiers = prepared.t_pair[columns], prepared.t_attr, prepared.t_obj
        z, z_attr, z_obj = (
            self.backbone.logit_scale * cosine(f, t)
            for f, t in zip(encoded, classifiers, strict=True)
        )
        attr_idx, obj_idx = prepared.pairs[columns].unbind(dim=1)
        return (1 - mix) * z + mix * (z_attr[:, attr_idx] + z_obj[:, obj_idx]), z_attr, z_obj

    def score(self, encoded: Visual, prepared: Textual, columns: Tensor) -> Tensor:
        return self.logits(encoded, prepared, columns, self.config.mix)[0]

    def margins(self, encoded: Visual, text: Textual, batch: Batch) -> list[Tensor]:
        """Return m [B, S], m_a [B, A] and m_o [B, O]."""
        scale, objs = self.backbone.logit_scale, self.seen_pairs[:, 1]
        samples = unit_samples(text.t_pair, self.seen_descriptions)
        if self.config.margin_by_object:
            by_object = group_means(samples, objs, self.task.num_objs)
            m = margins(encoded.v, by_object, batch.obj_idx, scale)[:, objs]
        else:
            m = margins(encoded.v, samples, batch.seen_idx, scale)
        of_attrs, of_objs = self.by_primitive(self.seen_descriptions, self.seen_pairs)
        return [
            m,
            margins(encoded.f_attr, unit_samples(text.t_attr, of_attrs), batch.attr_idx, scale),
            margins(encoded.f_obj, unit_samples(text.t_obj, of_objs), batch.obj_idx, scale),
        ]

    def targets(self, batch: Batch) -> Tensor:
        """Return [B, S]: ε moves evenly onto the other seen pairs with the image's attribute."""
        own = batch.seen_idx[:, None] == torch.arange(len(self.seen_pairs), device=self.device)
        others = (batch.attr_idx[:, None] == self.seen_pairs[:, 0]) & ~own
        moved = self.config.smoothing * F.normalize(others.float(), p=1)
        return moved + own * (1 - moved.sum(dim=1, keepdim=True))

    def training_outputs(self, batch: Batch) -> Outputs:
        encoded, text = self.encode(batch.images), self.prepare_seen()
        mix = self.config.mix
        if self.training:
            mix = float(torch.distributions.Beta(*_MIX_PRIOR).sample())
        columns = torch.arange(len(self.seen_pairs), device=self.device)
        z, z_attr, z_obj = self.logits(encoded, text, columns, mix)
        return Outputs(encoded, text, {"pair": z, "attr": z_attr, "obj": z_obj})

    def loss_from(self, outputs: Outputs, batch: Batch) -> Loss:
        encoded, text, z = outputs
        with full_precision(self.device):
            m, m_attr, m_obj = self.margins(encoded, text, batch)
        primitives = primitive_losses(z["attr"] + m_attr, z["obj"] + m_obj, batch)
        return {
            "pair": F.cross_entropy(z["pair"] + m, self.targets(batch)),
            "primitives": self.config.primitive_weight * primitives,
        }

    def primitive_features(self, encoded: Visual) -> tuple[Tensor, Tensor]:
        return encoded.f_attr, encoded.f_obj

    def held_bytes(self, pairs: Tensor, training: bool) -> int:
        # Training keeps D, its keys and values, and the margin's samples, each with a gradient.
        sentences = 8 * self.descriptions.count * len(pairs) if training else 0
        return super().held_bytes(pairs, training) + 4 * sentences * self.to_attr.up.in_features

"""DCDA's score and loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import Backbone, Batch, Method, Needs, Task, cosine
from czsl_bench.methods.dcda.config import DCDAConfig
from czsl_bench.methods.dcda.image import ImageSide
from czsl_bench.methods.dcda.sampling import AuxiliarySampler
from czsl_bench.methods.dcda.text import TextSide
from czsl_bench.methods.parts import aliases
from czsl_bench.methods.parts.prompts import Textual

Visual = tuple[Tensor, Tensor, Tensor]  # the pair, attribute and object features: v, v_A, v_O


class DCDA(Method):
    Config = DCDAConfig
    needs_text_tower = True

    @classmethod
    def needs(cls, config: DCDAConfig) -> Needs:
        return Needs(transductive=config.v_adapters and config.attend_across_batch)

    def __init__(self, config: DCDAConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        self.text_side = TextSide(backbone.text, task, config)
        self.image_side = ImageSide(backbone.image, config)
        self.weights = nn.Parameter(torch.ones(3))  # α, β, γ
        self.frozen_depth = self.image_side.frozen_depth
        self.side_information = aliases.SIDE_INFORMATION if config.aliases else ()
        if config.v_adapters and config.auxiliaries:
            self.sampler = AuxiliarySampler(task, config.sampling, config.representatives)

    def prepare(self, pairs: Tensor) -> Textual:
        t_attr, t_obj, t_pair = self.text_side(self.backbone.text, pairs)
        return Textual(pairs, t_pair, t_attr, t_obj)

    def encode(self, images: Tensor) -> Visual:
        return self.image_side(self.backbone.image, [images])

    def score(self, encoded: Visual, prepared: Textual, columns: Tensor) -> Tensor:
        (v, v_attr, v_obj), (alpha, beta, gamma) = encoded, self.weights
        attr_idx, obj_idx = prepared.pairs[columns].unbind(dim=1)
        return (
            alpha * cosine(v, prepared.t_pair[columns])
            + beta * cosine(v_attr, prepared.t_attr)[:, attr_idx]
            + gamma * cosine(v_obj, prepared.t_obj)[:, obj_idx]
        )

    def loss(self, batch: Batch) -> Tensor:
        auxiliaries = [batch.partners[role].images for role in ("attr", "obj") if batch.partners]
        memory = self.backbone.compute.budget.image_tower
        encoded = self.image_side(self.backbone.image, [batch.images, *auxiliaries], memory)
        columns = torch.arange(len(self.seen_pairs), device=self.device)
        scores = self.score(encoded, self.prepare_seen(), columns)
        return F.cross_entropy(self.backbone.logit_scale * scores, batch.seen_idx)

    def primitive_features(self, encoded: Visual) -> tuple[Tensor, Tensor]:
        return encoded[1], encoded[2]

    def held_bytes(self, pairs: Tensor, training: bool) -> int:
        return self.text_side.held_bytes(self.backbone.text, pairs, training)

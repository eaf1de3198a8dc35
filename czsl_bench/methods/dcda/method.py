"""DCDA's score and loss."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from czsl_bench.api import Backbone, Batch, Method, Needs, Outputs, Task, cosine
from czsl_bench.methods.dcda.config import DCDAConfig
from czsl_bench.methods.dcda.image import ImageSide
from czsl_bench.methods.dcda.sampling import AuxiliarySampler
from czsl_bench.methods.dcda.text import TextSide
from czsl_bench.methods.parts import aliases
from czsl_bench.methods.parts.prompts import Textual


class Visual(NamedTuple):
    v: Tensor
    v_attr: Tensor  # v_A
    v_obj: Tensor  # v_O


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
        return Visual(*self.image_side(self.backbone.image, [images]))

    def score(self, encoded: Visual, prepared: Textual, columns: Tensor) -> Tensor:
        (v, v_attr, v_obj), (alpha, beta, gamma) = encoded, self.weights
        attr_idx, obj_idx = prepared.pairs[columns].unbind(dim=1)
        return (
            alpha * cosine(v, prepared.t_pair[columns])
            + beta * cosine(v_attr, prepared.t_attr)[:, attr_idx]
            + gamma * cosine(v_obj, prepared.t_obj)[:, obj_idx]
        )

    def training_outputs(self, batch: Batch) -> Outputs:
        auxiliaries = [batch.partners[role].images for role in ("attr", "obj") if batch.partners]
        memory = self.backbone.compute.budget.image_tower
        streams = [batch.images, *auxiliaries]
        encoded = Visual(*self.image_side(self.backbone.image, streams, memory))
        prepared = self.prepare_seen()
        columns = torch.arange(len(self.seen_pairs), device=self.device)
        scores = self.score(encoded, prepared, columns)
        return Outputs(encoded, prepared, {"pair": self.backbone.logit_scale * scores})

    def primitive_features(self, encoded: Visual) -> tuple[Tensor, Tensor]:
        return encoded.v_attr, encoded.v_obj

    def held_bytes(self, pairs: Tensor, training: bool) -> int:
        return self.text_side.held_bytes(self.backbone.text, pairs, training)

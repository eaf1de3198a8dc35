"""CAILA's score and loss."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import (
    Backbone,
    Batch,
    Loss,
    Method,
    Outputs,
    Release,
    Task,
    cosine,
    full_precision,
)
from czsl_bench.methods.caila.config import CAILAConfig
from czsl_bench.methods.caila.image import ImageSide
from czsl_bench.methods.caila.release import implied_settings, trained_tensors
from czsl_bench.methods.caila.shift import DonorSampler, shifted
from czsl_bench.methods.caila.text import TextSide
from czsl_bench.methods.parts import aliases
from czsl_bench.methods.parts.adapted_prompts import primitive_losses
from czsl_bench.methods.parts.pair_rows import row_table


class Visual(NamedTuple):
    f_pair: Tensor
    # The streams as they enter the first mixture block. The score needs neither f_a nor f_o, so
    # only `primitive_features` runs them through the remaining blocks.
    attr_stream: Tensor
    obj_stream: Tensor


class Classifiers(NamedTuple):
    t_mixed: Tensor  # T_ao, normalised
    t_attr: Tensor
    t_obj: Tensor


class CAILA(Method):
    Config = CAILAConfig
    needs_text_tower = True
    seen_row: Tensor  # [A, O]: each seen pair's row in `seen_pairs`

    def __init__(self, config: CAILAConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        self.text_side = TextSide(backbone.text, task, config)
        self.image_side = ImageSide(backbone.image, config)
        self.dropout = nn.Dropout(config.dropout)
        factors = torch.tensor([1, config.primitive_scale, config.primitive_scale])
        self.log_scales = nn.Parameter((backbone.logit_scale * factors).log())  # s_c, s_a, s_o

        self.register_buffer("seen_row", row_table(task.seen_pairs, task), persistent=False)
        self.frozen_depth = self.image_side.frozen_depth
        self.sampler = DonorSampler(task, config.shift_rate) if config.shift_rate else None
        self.side_information = aliases.SIDE_INFORMATION if config.aliases else ()

    def prepare(self, pairs: Tensor) -> Classifiers:
        t_sum, t_attr, t_obj = self.text_side(self.backbone.text, self.on_cpu(pairs))
        t_sum += t_attr[pairs[:, 0]]
        t_sum += t_obj[pairs[:, 1]]
        return Classifiers(F.normalize(t_sum, dim=-1), t_attr, t_obj)

    def encode(self, images: Tensor) -> Visual:
        return self.compose(images, images)

    def compose(self, attr_images: Tensor, obj_images: Tensor) -> Visual:
        """Encode the attributes of some images with the objects of others, row by row."""
        attr = self.image_side.stream(self.backbone, attr_images, "attr")
        obj = self.image_side.stream(self.backbone, obj_images, "obj")
        return Visual(self.image_side.pair_feature(self.backbone, attr, obj), attr, obj)

    def primitive_features(self, encoded: Visual) -> tuple[Tensor, Tensor]:
        with self.backbone.compute.autocast():
            f_attr = self.image_side.primitive_feature(self.backbone, encoded.attr_stream, "attr")
            f_obj = self.image_side.primitive_feature(self.backbone, encoded.obj_stream, "obj")
        return f_attr.float(), f_obj.float()

    def score(self, encoded: Visual, prepared: Classifiers, columns: Tensor) -> Tensor:
        return cosine(encoded.f_pair, prepared.t_mixed[columns])

    def shift(self, batch: Batch) -> Visual:
        """Encode a batch after the concept shift.

        Each stream depends on one image, so a donor's image simply replaces the stream's input.
        """
        return self.compose(shifted(batch, "attr", "images"), shifted(batch, "obj", "images"))

    def training_outputs(self, batch: Batch) -> Outputs:
        encoded = self.shift(batch)
        (f_attr, f_obj), text = self.primitive_features(encoded), self.prepare_seen()
        with full_precision(self.device):
            s_pair, s_attr, s_obj = self.log_scales.exp()
            f_pair = self.dropout(F.normalize(encoded.f_pair.float(), dim=-1))  # not renormalised
            logits = {
                "pair": s_pair * f_pair @ text.t_mixed.T,
                "attr": s_attr * cosine(f_attr, text.t_attr),
                "obj": s_obj * cosine(f_obj, text.t_obj),
            }
        return Outputs(encoded, text, logits)

    def loss(self, batch: Batch) -> Loss:
        """Give `loss_from` the labels as the concept shift leaves them."""
        attr_idx, obj_idx = shifted(batch, "attr", "attr_idx"), shifted(batch, "obj", "obj_idx")
        seen_idx = self.seen_row[attr_idx, obj_idx]
        relabelled = replace(batch, attr_idx=attr_idx, obj_idx=obj_idx, seen_idx=seen_idx)
        return self.loss_from(self.training_outputs(batch), relabelled)

    def loss_from(self, outputs: Outputs, batch: Batch) -> Loss:
        z = outputs.logits
        pair = F.cross_entropy(z["pair"], batch.seen_idx)
        return pair + primitive_losses(z["attr"], z["obj"], batch)

    @classmethod
    def release_settings(cls, release: Release) -> dict[str, Any]:
        return implied_settings(release)

    def from_release(self, release: Release) -> dict[str, Tensor]:
        return trained_tensors(release)

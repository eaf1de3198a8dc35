"""CAILA's score and loss."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import Backbone, Batch, Method, Task, cosine, full_precision
from czsl_bench.methods.caila.config import CAILAConfig
from czsl_bench.methods.caila.image import ImageSide
from czsl_bench.methods.caila.shift import DonorSampler
from czsl_bench.methods.caila.text import TextSide
from czsl_bench.methods.parts import aliases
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

    def shift(self, batch: Batch) -> tuple[Visual, Tensor, Tensor]:
        """Return the batch's encoding, attribute labels and object labels after the concept shift.

        Each stream depends on one image, so a donor's image simply replaces the stream's input.
        """
        attr_images, attr_idx = batch.images, batch.attr_idx
        obj_images, obj_idx = batch.images, batch.obj_idx
        if donors := batch.partners.get("attr"):
            attr_images = attr_images.index_put((donors.rows,), donors.images)
            attr_idx = attr_idx.index_put((donors.rows,), donors.attr_idx)
        if donors := batch.partners.get("obj"):
            obj_images = obj_images.index_put((donors.rows,), donors.images)
            obj_idx = obj_idx.index_put((donors.rows,), donors.obj_idx)
        return self.compose(attr_images, obj_images), attr_idx, obj_idx

    def loss(self, batch: Batch) -> Tensor:
        encoded, attr_idx, obj_idx = self.shift(batch)
        (f_attr, f_obj), text = self.primitive_features(encoded), self.prepare_seen()
        with full_precision(self.device):
            s_pair, s_attr, s_obj = self.log_scales.exp()
            f_pair = self.dropout(F.normalize(encoded.f_pair.float(), dim=-1))  # not renormalised
            return (
                F.cross_entropy(s_pair * f_pair @ text.t_mixed.T, self.seen_row[attr_idx, obj_idx])
                + F.cross_entropy(s_attr * cosine(f_attr, text.t_attr), attr_idx)
                + F.cross_entropy(s_obj * cosine(f_obj, text.t_obj), obj_idx)
            )

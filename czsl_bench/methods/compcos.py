"""CompCos (Mancini et al., 2021): a cosine classifier, with feasibility as an open-world margin."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from czsl_bench.api import (
    Backbone,
    Batch,
    Loss,
    Method,
    Needs,
    Outputs,
    Task,
    feasibility_from_vectors,
    require_at_least,
    require_dropout,
)
from czsl_bench.methods.parts.composer import Composer, Compositions
from czsl_bench.methods.parts.image_mlp import image_mlp
from czsl_bench.methods.parts.pair_rows import all_pairs, rows_among
from czsl_bench.methods.parts.word_vectors import (
    FROM_BACKBONE,
    load_word_vectors,
    require_word_vectors,
)

_MASKED_COSINE = -10.0  # the cosine of unseen pairs until feasibility is first estimated


@dataclass
class CompCosConfig:
    word_vectors: str = FROM_BACKBONE
    scale: float = 20.0  # s
    margin: float = 0.4  # α
    margin_epochs: int = 15  # K, over which the margin grows to α
    dropout: float = 0.5

    def __post_init__(self) -> None:
        require_word_vectors(self.word_vectors)
        require_at_least(1, "method", self, "scale", "margin_epochs")
        require_at_least(0, "method", self, "margin")
        require_dropout(self, "dropout")


class CompCos(Method):
    Config = CompCosConfig
    named_rows = {"own_feasibility": "pairs"}
    all_pairs: Tensor  # [A·O, 2]
    unseen_mask: Tensor  # [A·O]
    own_feasibility: Tensor  # ρ [A·O], from the learned embeddings; 0 for seen pairs
    epochs_done: Tensor  # k

    @classmethod
    def needs(cls, config: CompCosConfig) -> Needs:
        # Open-world training uses all A×O pairs, so it needs no list of the split's unseen pairs.
        return Needs(per_world=True)

    def __init__(self, config: CompCosConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        words = load_word_vectors(config.word_vectors, backbone, task)
        self.side_information = words.side_information
        self.composer = Composer(words)
        self.embedder = image_mlp(backbone.image.feature_width, self.composer.width, config.dropout)
        if task.world == "open":
            pairs = all_pairs(task)
            unseen_mask = rows_among(pairs, task.seen_pairs, task) < 0
            self.register_buffer("all_pairs", pairs, persistent=False)
            self.register_buffer("unseen_mask", unseen_mask, persistent=False)
            self.register_buffer("own_feasibility", torch.zeros(len(pairs)))
            self.register_buffer("epochs_done", torch.tensor(0))

    def prepare(self, pairs: Tensor) -> Compositions:
        return self.composer(pairs)

    def encode(self, images: Tensor) -> Tensor:
        return self.embedder(images)

    def score(self, encoded: Tensor, prepared: Compositions, columns: Tensor) -> Tensor:
        return prepared.cosine(encoded, columns)

    def training_outputs(self, batch: Batch) -> Outputs:
        features, scale = self.encode(batch.images), self.config.scale
        if self.task.world != "open":
            prepared = self.prepare_seen()
            return Outputs(features, prepared, {"pair": scale * prepared.cosine(features)})
        prepared = self.prepare(self.all_pairs)
        z = scale * self._with_margin(prepared.cosine(features))
        seen_columns = self.seen_pairs[:, 0] * self.task.num_objs + self.seen_pairs[:, 1]
        return Outputs(features, prepared, {"pair": z[:, seen_columns], "world": z})

    def loss_from(self, outputs: Outputs, batch: Batch) -> Loss:
        if self.task.world != "open":
            return super().loss_from(outputs, batch)
        labels = batch.attr_idx * self.task.num_objs + batch.obj_idx
        return F.cross_entropy(outputs.logits["world"], labels)

    def _with_margin(self, cosines: Tensor) -> Tensor:
        """Lower the cosines [B, A·O] of feasible unseen pairs, so they are weaker negatives."""
        if self.epochs_done == 0:
            return cosines.masked_fill(self.unseen_mask, _MASKED_COSINE)
        growth = (self.epochs_done / self.config.margin_epochs).clamp(max=1)
        return cosines - self.config.margin * growth * self.own_feasibility

    def end_epoch(self, epoch: int) -> None:
        if self.task.world == "open":
            embeddings = self.composer.attrs, self.composer.objs
            self.own_feasibility.copy_(feasibility_from_vectors(*embeddings, self.task.seen_pairs))
            self.epochs_done.fill_(epoch)

    def held_bytes(self, pairs: Tensor, training: bool) -> int:
        return self.composer.held_bytes()

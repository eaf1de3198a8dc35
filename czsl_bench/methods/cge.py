"""CGE (Naeem et al., 2021): a graph convolution turns word vectors into pair classifiers."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import (
    Backbone,
    Method,
    Needs,
    Task,
    full_precision,
    require_at_least,
    require_choice,
    require_dropout,
)
from czsl_bench.methods.parts.graph import CompositionGraph, GraphNetwork
from czsl_bench.methods.parts.image_mlp import image_mlp
from czsl_bench.methods.parts.pair_rows import rows_among
from czsl_bench.methods.parts.word_vectors import (
    FROM_BACKBONE,
    load_word_vectors,
    require_word_vectors,
)


@dataclass
class CGEConfig:
    word_vectors: str = FROM_BACKBONE
    embedder: str = "mlp"  # φ: identity, linear or mlp
    width: int = 512  # E; the identity embedder uses the image feature's width instead
    hidden: int = 4096
    dropout: float = 0.5  # in the graph network
    image_dropout: float = 0.5  # in the mlp
    pair_loops: bool = True
    finetune: bool = False  # train the image tower too, at `tower_lr`
    tower_lr: float = 5e-6

    def __post_init__(self) -> None:
        require_word_vectors(self.word_vectors)
        require_choice("method.embedder", self.embedder, ("identity", "linear", "mlp"))
        require_at_least(1, "method", self, "width", "hidden")
        require_at_least(0, "method", self, "tower_lr")
        require_dropout(self, "dropout", "image_dropout")


class CGE(Method):
    Config = CGEConfig
    words: Tensor  # [A + O, W]
    graph_pairs: Tensor  # [G, 2]: all pairs of the world, unseen ones included

    @classmethod
    def needs(cls, config: CGEConfig) -> Needs:
        return Needs(unseen_pairs=True, per_world=True)

    def __init__(self, config: CGEConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        assert task.world_pairs is not None
        attrs, objs, self.side_information = load_word_vectors(config.word_vectors, backbone, task)
        self.register_buffer("words", torch.cat([attrs, objs]), persistent=False)
        self.register_buffer("graph_pairs", task.world_pairs.to(self.device), persistent=False)
        self.graph = self._graph(self.graph_pairs)

        feature_width = backbone.image.feature_width
        self.width = feature_width if config.embedder == "identity" else config.width
        self.network = GraphNetwork(attrs.shape[1], config.hidden, self.width, config.dropout)
        self.embedder: nn.Module = nn.Identity()  # φ
        if config.embedder == "linear":
            self.embedder = nn.Sequential(nn.Linear(feature_width, self.width), nn.ReLU())
        elif config.embedder == "mlp":
            self.embedder = image_mlp(feature_width, self.width, config.image_dropout)
        if config.finetune:
            self.frozen_depth = "pixels"

    def _graph(self, pairs: Tensor) -> CompositionGraph:
        return CompositionGraph(
            self.task.num_attrs, self.task.num_objs, pairs, pair_loops=self.config.pair_loops
        )

    def prepare(self, pairs: Tensor) -> Tensor:
        """Return the classifiers G [P, E] of `pairs`, from the graph of all the world's pairs.

        A requested pair that is not in the world is added to the graph for this call.
        """
        listed, graph = self.graph_pairs, self.graph
        is_listed = pairs is listed or pairs is self.seen_pairs  # known without asking a GPU
        if not is_listed and (rows_among(pairs, listed, self.task) < 0).any():
            listed = torch.cat([listed, pairs]).cpu().unique(dim=0).to(pairs.device)
            graph = self._graph(listed)
        attr_idx, obj_idx = listed.unbind(dim=1)
        pair_words = (self.words[attr_idx] + self.words[self.task.num_attrs + obj_idx]) / 2
        nodes = self.network(torch.cat([self.words, pair_words]), graph)
        return F.normalize(nodes[len(self.words) + rows_among(pairs, listed, self.task)], dim=1)

    def encode(self, images: Tensor) -> Tensor:
        return self.embedder(self.backbone.image(images) if self.config.finetune else images)

    def score(self, encoded: Tensor, prepared: Tensor, columns: Tensor) -> Tensor:
        # The image embedding φ is not normalised, so its norm acts as the logit scale.
        with full_precision(encoded.device):
            return encoded.float() @ prepared[columns].float().T

    def param_groups(self) -> list[dict[str, Any]]:
        tower = list(self.backbone.image.parameters()) if self.config.finetune else []
        return [
            {"params": [*self.network.parameters(), *self.embedder.parameters()]},
            {"params": tower, "lr": self.config.tower_lr},
        ]

    def held_bytes(self, pairs: Tensor, training: bool) -> int:
        nodes = len(self.words) + max(len(pairs), len(self.graph_pairs))
        return self.network.held_bytes(nodes, training) + super().held_bytes(pairs, training)

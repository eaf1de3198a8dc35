"""GIPCOL (Xu, Chai and Kordjamshidi, 2024): a graph network writes each prompt's class tokens."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from czsl_bench.api import (
    Backbone,
    Method,
    Needs,
    Task,
    require_at_least,
    require_choice,
    require_dropout,
)
from czsl_bench.methods.parts import prompts
from czsl_bench.methods.parts.graph import CompositionGraph, GraphNetwork
from czsl_bench.methods.parts.pair_rows import all_pairs


@dataclass
class GIPCOLConfig:
    graph: str = "world"  # "world": all the world's pairs, as released; "seen": training pairs
    dropout: float = 0.3  # on the network's output
    gnn_hidden: int = 4096
    gnn_dropout: float = 0.5
    gnn_lr: float = 5e-5  # train.lr and train.weight_decay apply only to the prefix
    gnn_weight_decay: float = 5e-5

    def __post_init__(self) -> None:
        require_choice("method.graph", self.graph, ("world", "seen"))
        require_dropout(self, "dropout", "gnn_dropout")
        require_at_least(1, "method", self, "gnn_hidden")
        require_at_least(0, "method", self, "gnn_lr", "gnn_weight_decay")


class GIPCOL(Method):
    Config = GIPCOLConfig
    needs_text_tower = True

    def __init__(self, config: GIPCOLConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        text = backbone.text
        self.context = nn.Parameter(prompts.word_embeddings(text))  # C
        self.vocabulary = prompts.primitive_embeddings(text, task)  # E0
        self.gnn = GraphNetwork(text.width, config.gnn_hidden, text.width, config.gnn_dropout)
        self.dropout = nn.Dropout(config.dropout)
        known = task.seen_pairs if task.world_pairs is None else task.world_pairs
        self.known_pairs = known.to(self.device)

    @classmethod
    def needs(cls, config: GIPCOLConfig) -> Needs:
        return Needs(unseen_pairs=config.graph == "world")

    def graph_pairs(self) -> tuple[Tensor, Tensor | None]:
        """Return the graph's pairs [G, 2] and their edge weights [G], or None if all weigh 1."""
        if self.world == "closed" or self.config.graph == "seen":
            return self.known_pairs, None
        pairs = all_pairs(self.task).to(self.device)
        if self.feasibility is None:
            return pairs, None
        weights = self.feasibility.to(self.device, torch.float32).clamp(min=0)  # f, [A, O]
        weights[self.seen_pairs.unbind(dim=1)] = 1
        return pairs, weights.flatten()

    def class_tokens(self) -> Tensor:
        """Return the graph network's output Z for the attributes, then the objects: [A + O, d]."""
        task, words = self.task, self.vocabulary
        pairs, weights = self.graph_pairs()
        graph = CompositionGraph(task.num_attrs, task.num_objs, pairs, pair_weights=weights)
        nodes = torch.cat([words, words[prompts.primitive_rows(pairs, task)].mean(dim=1)])  # X
        return self.dropout(self.gnn(nodes, graph)[: len(words)])

    def prepare(self, pairs: Tensor) -> Tensor:
        slots = prompts.primitive_rows(self.on_cpu(pairs), self.task)
        return self.backbone.text(*prompts.soft_prompts(self.context, self.class_tokens(), slots))

    def param_groups(self) -> list[dict[str, Any]]:
        rates = {"lr": self.config.gnn_lr, "weight_decay": self.config.gnn_weight_decay}
        return [{"params": [self.context]}, {"params": list(self.gnn.parameters()), **rates}]

    def held_bytes(self, pairs: Tensor, training: bool) -> int:
        nodes = len(self.vocabulary) + len(self.known_pairs)
        if self.config.graph == "world":
            nodes = max(nodes, len(self.vocabulary) + len(pairs))
        graph = self.gnn.held_bytes(nodes, training)
        features = super().held_bytes(pairs, training)
        # In evaluation the graph's activations are freed before the first prompt is encoded.
        return graph + features if training else max(graph, features)

"""The text side: three kinds of prompt, joined by L-Adapters over the composition graph."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from czsl_bench.api import EMPTY, Rows, Task, TextTower, stack
from czsl_bench.methods.dcda.config import DCDAConfig, last_blocks, sites_of
from czsl_bench.methods.parts.adapters import zero
from czsl_bench.methods.parts.aliases import renamed
from czsl_bench.methods.parts.graph import CompositionGraph, GraphNetwork
from czsl_bench.methods.parts.prompts import WrittenPrompts, primitive_embeddings


class TrainedPrompts(WrittenPrompts):
    """Written prompts whose tokens index a small trainable copy of the embeddings they use."""

    def __init__(self, text: TextTower, task: Task, config: DCDAConfig) -> None:
        task = renamed(task, config.aliases or ())
        super().__init__(text, task, config.prefix)
        pieces = Rows(partial(_piece_names, text, config))
        self.named_rows = {"pieces": pieces, "primitives": "primitives"}
        averaged = config.embeddings == "primitives"
        parts = _written_parts(config)
        used = _used_pieces(self, parts)
        for part in parts:
            ids = getattr(self, part)
            setattr(self, part, torch.searchsorted(used, ids).where(ids != EMPTY, EMPTY))
        self.pieces = nn.Parameter(text.token_embedding(used.to(text.compute.device)))

        self.primitives = nn.Parameter(primitive_embeddings(text, task)) if averaged else None
        self.dropout = nn.Dropout(config.primitive_dropout)
        if averaged:
            rows = len(used) + torch.arange(task.num_attrs + task.num_objs)
            self.attr_names, self.obj_names = rows[:, None].tensor_split([task.num_attrs])

    def table(self) -> Tensor:
        if self.primitives is None:
            return self.pieces
        dropped = (
            self.dropout(self.primitives) if self.primitives.requires_grad else self.primitives
        )
        return torch.cat([self.pieces, dropped])


def _written_parts(config: DCDAConfig) -> tuple[str, ...]:
    return ("prefix", "filler") if config.embeddings == "primitives" else WrittenPrompts.PARTS


def _used_pieces(prompts: WrittenPrompts, parts: tuple[str, ...]) -> Tensor:
    used = torch.cat([getattr(prompts, part).flatten() for part in parts]).unique()
    return used[used != EMPTY]


def _piece_names(text: TextTower, config: DCDAConfig, task: Task) -> list[tuple[str]]:
    """Name the rows of `pieces` by their token ids."""
    prompts = WrittenPrompts(text, renamed(task, config.aliases or ()), config.prefix)
    return [(str(piece),) for piece in _used_pieces(prompts, _written_parts(config)).tolist()]


class TextSide(nn.Module):
    def __init__(self, text: TextTower, task: Task, config: DCDAConfig) -> None:
        super().__init__()
        self.sizes = task.num_attrs, task.num_objs
        self.prompts = TrainedPrompts(text, task, config).requires_grad_(config.l_adapters)
        self.sublayers: list[Any] = [
            (block, site)
            for block in last_blocks("method.l_blocks", config.l_blocks, len(text.blocks))
            for site in sites_of(config.l_position)
            if config.l_adapters and config.graph
        ]
        self.l_adapters = nn.ModuleList(_l_adapter(text.width, config) for _ in self.sublayers)
        self._seen: tuple[Tensor, Tensor, CompositionGraph] | None = None

    def bodies(self, pairs: Tensor) -> Tensor:
        """Return the token indices of each graph node's prompt: attributes, objects, then pairs."""
        return stack(self.prompts.attrs(), self.prompts.objs(), self.prompts.pairs(pairs))

    def bodies_and_graph(self, pairs: Tensor) -> tuple[Tensor, CompositionGraph]:
        """Keep both from one training step to the next, since building them waits for a GPU."""
        if self._seen and self._seen[0] is pairs:
            return self._seen[1:]
        built = self.bodies(pairs), CompositionGraph(*self.sizes, pairs)
        if self.training:
            self._seen = pairs, *built
        return built

    def forward(self, text: TextTower, pairs: Tensor) -> list[Tensor]:
        """Return t_a [A, E], t_o [O, E] and t_pair [P, E], not normalised."""
        bodies, graph = self.bodies_and_graph(pairs)
        updates = {
            sublayer: partial(l_adapter, graph=graph)
            for sublayer, l_adapter in zip(self.sublayers, self.l_adapters, strict=True)
        }
        features = text(bodies, self.prompts.table(), updates=updates)
        return features.split(graph.sizes)

    def held_bytes(self, text: TextTower, pairs: Tensor, training: bool) -> int:
        bodies, updates = self.bodies(pairs), len(self.sublayers)
        prompts = text.held_bytes(bodies, updates, training)
        if not updates:
            return prompts
        network: Any = self.l_adapters[0]
        return prompts + network.held_bytes(len(bodies), training, updates)


def _l_adapter(width: int, config: DCDAConfig) -> GraphNetwork:
    network = GraphNetwork(
        width, config.gnn_hidden, width, config.gnn_dropout, attention=config.gnn == "gat"
    )
    zero(network.second)
    return network

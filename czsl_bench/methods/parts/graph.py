"""The composition graph, and the two-layer network that runs over it."""

import warnings
from functools import cached_property

import torch
from torch import Tensor, nn

from czsl_bench.api import full_precision
from czsl_bench.methods.parts.recompute import runner

# The chunk size is fixed, so that dropout masks do not depend on the memory budget.
_CHUNK_NODES = 2048  # the hidden layer of the open C-GQA graph would take 4.6 GB in one piece
_GRAPH_VALUES = 128  # four-byte values for each node, in the edge list and the sparse matrix


class CompositionGraph:
    """A graph in which each pair forms a triangle with its attribute and its object.

    The nodes are the attributes, the objects, then `pairs`. `pair_weights` [P] weighs the edges
    between a pair's two primitives, and from them to the pair. Edges that leave a pair weigh 1.
    Every primitive has a self-loop, and so has every pair unless `pair_loops` is off.
    """

    def __init__(
        self,
        num_attrs: int,
        num_objs: int,
        pairs: Tensor,
        *,
        pair_weights: Tensor | None = None,
        pair_loops: bool = True,
    ) -> None:
        from czsl_bench.methods.parts.geometric import scatter

        self.sizes = [num_attrs, num_objs, len(pairs)]
        self.num_nodes = sum(self.sizes)
        nodes = torch.arange(self.num_nodes, device=pairs.device)
        attr, obj, pair = pairs[:, 0], num_attrs + pairs[:, 1], nodes[num_attrs + num_objs :]
        loops = nodes if pair_loops else nodes[: num_attrs + num_objs]
        source = torch.cat([attr, obj, attr, obj, pair, pair, loops])
        target = torch.cat([obj, attr, pair, pair, attr, obj, loops])
        self.edge_index = torch.stack([source, target])
        weight = torch.ones(len(source), device=pairs.device)
        if pair_weights is not None:
            weight[: 4 * len(pairs)] = pair_weights.repeat(4)
        # Â averages over each node's incoming edges. It is not the symmetric GCN normalisation.
        self.edge_weight = weight / scatter(weight, target, dim_size=self.num_nodes)[target]

    def aggregate(self, x: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Return Â·x for x [nodes, D], in float32. `edge_weight` replaces the entries of Â."""
        from czsl_bench.methods.parts.geometric import weighted_sum

        with full_precision(x.device):
            weight = self.edge_weight if edge_weight is None else edge_weight
            # The sparse product gives edge weights no gradient, and needs the CPU or CUDA.
            if weight.requires_grad or x.device.type not in ("cpu", "cuda"):
                return weighted_sum(x.float(), self.edge_index, weight)
            matrix = self._mean if edge_weight is None else self._matrix(edge_weight)
            return weighted_sum(x.float(), matrix)

    @cached_property
    def _mean(self) -> Tensor:
        return self._matrix(self.edge_weight)

    def _matrix(self, weight: Tensor) -> Tensor:
        from czsl_bench.methods.parts.geometric import to_torch_csr_tensor

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse")  # torch calls the format "beta"
            return to_torch_csr_tensor(self.edge_index.flip(0), weight, size=self.num_nodes)


class GraphNetwork(nn.Module):
    """H = ReLU(Â·drop(X)·W1 + b1), Z = Â·drop(H)·W2 + b2.

    Aggregation commutes with a linear map, so it runs before the first layer and after the second.
    The wide hidden layer can then be computed in chunks of nodes. With `attention`, Â holds the
    attention weights of a one-head GAT.
    """

    def __init__(
        self,
        width: int,
        hidden: int,
        out_width: int,
        dropout: float = 0.5,
        *,
        attention: bool = False,
    ) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(width, hidden), nn.Linear(hidden, out_width)
        self.dropout = nn.Dropout(dropout)
        # Each layer's attention vectors: one for an edge's source node, one for its target.
        self.attention = nn.ParameterList(
            nn.init.xavier_uniform_(torch.empty(2, size))
            for size in ((hidden, out_width) if attention else ())
        )

    def forward(self, x: Tensor, graph: CompositionGraph) -> Tensor:
        x = self.dropout(x)
        first = self.attention[0] @ self.first.weight if self.attention else None
        chunks = _aggregate(x, graph, first).split(_CHUNK_NODES)
        run = runner(recompute=len(chunks) > 1)
        x = torch.cat([run(self._hidden, chunk) for chunk in chunks])
        del chunks
        second = self.attention[1] if self.attention else None
        return _aggregate(x, graph, second) + self.second.bias

    def held_bytes(self, nodes: int, training: bool, networks: int = 1) -> int:
        """Estimate the peak memory of running `networks` of these in turn, with input and graph."""
        (hidden, width), out_width = self.first.weight.shape, self.second.out_features
        chunk = min(nodes, _CHUNK_NODES) * hidden
        # A GAT materialises a message for each edge, and there are seven edges for each pair.
        copies = 2 + (14 if self.attention else 0)
        passing = nodes * (copies * (width + out_width) + _GRAPH_VALUES) + 2 * chunk
        if not training:
            return 4 * passing
        saved = nodes * (2 * width + (7 * (width + out_width) if self.attention else 0))
        saved_chunks = networks if nodes <= _CHUNK_NODES else 1  # otherwise they are recomputed
        return 4 * (passing + networks * saved + saved_chunks * 3 * chunk)

    def _hidden(self, x: Tensor) -> Tensor:
        return nn.functional.linear(self.dropout(self.first(x).relu()), self.second.weight)


def _aggregate(x: Tensor, graph: CompositionGraph, attention: Tensor | None) -> Tensor:
    from czsl_bench.methods.parts.geometric import softmax

    if attention is None:
        return graph.aggregate(x)
    source, target = graph.edge_index
    sending, receiving = (x @ attention.T).float().unbind(dim=1)
    logits = nn.functional.leaky_relu(sending[source] + receiving[target], 0.2)
    return graph.aggregate(x, softmax(logits, target, num_nodes=graph.num_nodes))

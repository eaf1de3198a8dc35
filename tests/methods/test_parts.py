import numpy as np
import pytest
import torch
from torch_geometric.nn import GATConv, GCNConv

from czsl_bench.methods.parts import graph as graph_module
from czsl_bench.methods.parts.graph import CompositionGraph, GraphNetwork
from czsl_bench.methods.parts.partners import WeightedChoice

PAIRS = torch.tensor([[0, 0], [0, 1], [0, 2], [1, 2]])


def test_aggregation_is_the_mean_over_a_nodes_triangles_and_itself():
    mean = CompositionGraph(2, 3, PAIRS).aggregate(torch.eye(9))
    torch.testing.assert_close(mean[0], torch.tensor([1.0, 0, 1, 1, 1, 1, 1, 1, 0]) / 7)
    torch.testing.assert_close(mean[8], torch.tensor([0.0, 1, 0, 0, 1, 0, 0, 0, 1]) / 3)


@pytest.mark.parametrize("chunk", [8192, 2])
@pytest.mark.parametrize("attention", [False, True])
def test_the_network_equals_torch_geometrics_wide_layers(attention, chunk, monkeypatch):
    monkeypatch.setattr(graph_module, "_CHUNK_NODES", chunk)
    torch.manual_seed(0)
    graph, x = CompositionGraph(2, 3, PAIRS), torch.randn(9, 5, requires_grad=True)
    network = GraphNetwork(5, 11, 7, attention=attention).eval()
    expected = x
    for i, ours in enumerate((network.first, network.second)):
        sizes = ours.in_features, ours.out_features
        conv = GATConv(*sizes) if attention else GCNConv(*sizes, normalize=False)
        conv.lin.weight.data, conv.bias.data = ours.weight.data, ours.bias.data
        if attention:
            conv.att_src.data, conv.att_dst.data = network.attention[i].data[:, None, None]
        expected = conv(expected, graph.edge_index, None if attention else graph.edge_weight)
        expected = expected if i else expected.relu()
    got = network(x, graph)
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (got, expected)))
    with torch.no_grad():
        torch.testing.assert_close(network(x, graph), expected)


def test_a_weighted_choice_draws_as_numpy_does():
    items, weights = np.arange(10, 16), np.array([3.0, 0.0, 1.0, 0.5, 0.0, 2.0])
    own, stock = np.random.default_rng(0), np.random.default_rng(0)
    drawn = [WeightedChoice(items, weights).draw(own) for _ in range(200)]
    assert drawn == [stock.choice(items, p=weights / weights.sum()) for _ in range(200)]

import pytest
import torch
from building import Built

from czsl_bench.config import TrainConfig
from czsl_bench.methods.parts.graph import CompositionGraph
from czsl_bench.training import method_calls
from czsl_bench.training.step import Optimiser


def build(backbone, folder, **settings):
    return Built("gipcol", backbone, folder, gnn_hidden=24, **settings)


def dense_tokens(method, pairs, weights):
    """The paper's equations, with a matrix whose rows receive and whose columns send."""
    adjacency, nodes = torch.eye(9 + len(pairs)), list(method.vocabulary)
    for p, ((a, o), f) in enumerate(zip(pairs.tolist(), weights, strict=True), start=9):
        o += 4
        adjacency[[a, o, p, p], [o, a, a, o]] = f
        adjacency[[a, o], p] = 1
        nodes.append((nodes[a] + nodes[o]) / 2)
    mean = adjacency / adjacency.sum(dim=1, keepdim=True)
    return method.gnn.second(mean @ method.gnn.first(mean @ torch.stack(nodes)).relu())[:9]


def test_closed_world_tokens_match_the_dense_equations(toy_folder):
    built = build("tiny-clip", toy_folder)
    pairs = built.dataset.world_pairs("closed")
    expected = dense_tokens(built.method, pairs, [1.0] * len(pairs))
    torch.testing.assert_close(built.method.class_tokens(), expected)
    ones = torch.ones(9 + len(pairs), 1)
    torch.testing.assert_close(CompositionGraph(4, 5, pairs).aggregate(ones), ones)


@pytest.mark.parametrize("weighted", [True, False])
def test_open_world_tokens_match_the_dense_equations(toy_folder, weighted):
    built = build("tiny-clip", toy_folder)
    method, pairs = built.method, built.dataset.world_pairs("open")
    feasibility, seen = torch.linspace(-0.5, 0.9, 20).view(4, 5), method.seen_pairs.tolist()
    method.world, method.feasibility = "open", feasibility.clone() if weighted else None
    weights = [
        max(feasibility[a, o].item(), 0.0) if weighted and [a, o] not in seen else 1.0
        for a, o in pairs.tolist()
    ]
    torch.testing.assert_close(method.class_tokens(), dense_tokens(method, pairs, weights))
    assert not weighted or torch.equal(method.feasibility, feasibility)


def test_a_step_moves_the_prefix_and_network_at_their_own_rates(tiny, toy_folder):
    built = build(tiny, toy_folder, gnn_lr=1e-4)
    method, inputs = built.method.train(), built.method.vocabulary.clone()
    before = {name: param.clone() for name, param in method.named_parameters()}
    Optimiser(method, TrainConfig(lr=1e-2)).step([built.batch()])
    for name, param in method.named_parameters():
        rate = {"context": 1e-2, "gnn": 1e-4, "backbone": 0}[name.partition(".")[0]]
        assert (param - before[name]).abs().max().item() == pytest.approx(rate, rel=0.01)
    assert torch.equal(method.vocabulary, inputs)


def test_the_graph_decides_the_tokens_and_the_candidates_do_not(tiny, toy_folder):
    built = build(tiny, toy_folder).perturb()
    method, pairs = built.method, built.dataset.world_pairs("closed")
    for world in ("closed", "open"):
        whole, some = (built.scores(pairs=each, world=world) for each in (pairs, pairs[::3]))
        torch.testing.assert_close(some, whole[:, ::3])
    before = method.class_tokens()[0]
    method.known_pairs = torch.cat([pairs, torch.tensor([[0, 3]])])
    assert (method.class_tokens()[0] - before).abs().max() > 1e-4


def test_the_seen_graph_knows_no_unseen_pair_in_either_world(toy_folder):
    assert build("tiny-clip", toy_folder).task.world_pairs is not None
    built = build("tiny-clip", toy_folder, graph="seen")
    method, pairs = built.method, built.dataset.world_pairs("open")
    assert built.task.world_pairs is None
    expected = dense_tokens(method, method.seen_pairs, [1.0] * 9)
    torch.testing.assert_close(method.class_tokens(), expected)
    closed, opened = (
        method_calls.prepare(method, pairs, world).value for world in ("closed", "open")
    )
    assert torch.equal(closed, opened)

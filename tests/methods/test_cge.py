from dataclasses import replace

import pytest
import torch
from building import Built
from torch.nn import functional as F
from word_files import write_word_vectors

import czsl_bench
from czsl_bench.errors import ConfigError
from czsl_bench.methods.cge import CGE
from czsl_bench.runtime.tensor_files import load_tensors


@pytest.fixture
def build(toy_folder):
    def build(backbone="tiny-clip", **settings):
        return Built("cge", backbone, toy_folder, hidden=32, width=24, **settings)

    return build


def dense(graph):
    source, target = graph.edge_index
    return torch.zeros(graph.num_nodes, graph.num_nodes).index_put(
        (target, source), graph.edge_weight, accumulate=True
    )


@pytest.mark.parametrize(("world", "pairs"), [("closed", 14), ("open", 20)])
def test_the_graph_is_a_neighbour_mean_over_the_worlds_pairs(build, world, pairs):
    mean = dense(build(world=world).method.graph)
    assert mean.count_nonzero() == 4 + 5 + 7 * pairs
    torch.testing.assert_close(mean.sum(dim=1), torch.ones(9 + pairs))
    torch.testing.assert_close(mean[9:].topk(3).values, torch.full((pairs, 3), 1 / 3))


def test_pairs_can_go_without_self_loops(build):
    assert dense(build(pair_loops=False).method.graph).count_nonzero() == 4 + 5 + 6 * 14


def test_classifiers_follow_the_dense_formula(build, tiny):
    method = build(tiny).perturb().method
    pairs, words, mean = method.graph_pairs, method.words, dense(method.graph)
    x = torch.cat([words, (words[pairs[:, 0]] + words[4 + pairs[:, 1]]) / 2])
    first, second = method.network.first, method.network.second
    expected = F.normalize(second(mean @ first(mean @ x).relu()), dim=1)[9:]
    torch.testing.assert_close(method.prepare(pairs), expected)
    chosen = torch.tensor([11, 2, 7])  # asking for a few pairs leaves the graph whole
    torch.testing.assert_close(method.prepare(pairs[chosen]), expected[chosen])


def test_an_unseen_pair_changes_the_classifier_of_a_seen_one(build):
    built = build()
    method, seen, extra = built.method, built.task.seen_pairs, torch.tensor([[0, 3]])
    task = replace(built.task, world_pairs=torch.cat([built.task.world_pairs, extra]))
    wider = CGE(method.config, built.backbone, task).eval()
    wider.load_state_dict(method.state_dict())
    assert seen[0, 0] == 0
    assert (wider.prepare(seen)[0] - method.prepare(seen)[0]).abs().max() > 1e-3
    # A pair from outside the world joins the graph in the same way.
    torch.testing.assert_close(method.prepare(extra), wider.prepare(extra))


def test_only_seen_pairs_enter_the_softmax(build):
    built = build(world="open")
    batch = built.batch()
    logits = built.scores(batch.images, built.task.seen_pairs)
    torch.testing.assert_close(built.method.loss(batch), F.cross_entropy(logits, batch.seen_idx))


def test_the_image_feature_is_not_normalised(build):
    built = build(embedder="identity")
    images = built.images()
    torch.testing.assert_close(built.scores(2 * images), 2 * built.scores(images))


@pytest.mark.parametrize("embedder", ["identity", "linear", "mlp"])
def test_finetuning_reaches_every_trained_weight_and_no_text(build, tiny, embedder):
    built = build(tiny, embedder=embedder, finetune=True).perturb()
    built.method.train().loss(built.batch()).backward()
    trained = {name: p for name, p in built.method.named_parameters() if p.requires_grad}
    assert [name for name, p in trained.items() if p.grad is None or not p.grad.any()] == []
    image_tower = {f"backbone.image.{name}" for name, _ in built.backbone.image.named_parameters()}
    assert {name for name in trained if name.startswith("backbone.")} == image_tower


def test_a_finetuned_resnet_is_saved_with_its_statistics(toy_folder, tmp_path):
    settings = {
        "backbone": {"image_size": 32, "random_weights": True},
        "method": {"finetune": True, "hidden": 32, "word_vectors": write_word_vectors(tmp_path)[0]},
        "train": {"epochs": 1},
        "precision": "float32",
    }
    (record,) = czsl_bench.run(
        "cge",
        toy_folder,
        backbone="timm:test_resnet",
        worlds="closed",
        out=tmp_path,
        overrides=settings,
    )
    assert str(tmp_path) not in str({**record, "run_dir": None})
    (checkpoint,) = tmp_path.rglob("*.safetensors")
    saved = load_tensors(checkpoint)[0]
    assert saved["backbone.image.inner.bn1.num_batches_tracked"] == 1  # 27 images are one batch
    assert saved["backbone.image.inner.bn1.running_mean"].all()  # it starts at zero


def test_an_unknown_embedder_is_refused(build):
    with pytest.raises(ConfigError, match="identity, linear, mlp"):
        build(embedder="conv")

from dataclasses import replace

import pytest
import torch
from building import Built
from torch.nn import functional as F
from word_files import write_word_vectors

from czsl_bench.api import Task, cosine
from czsl_bench.errors import ConfigError, DataError
from czsl_bench.methods.compcos import CompCos, CompCosConfig
from czsl_bench.runtime.files import portable_name
from czsl_bench.training.checkpoints import restore_state, trained_state


@pytest.fixture
def build(toy_folder):
    return lambda backbone="tiny-clip", **settings: Built(
        "compcos", backbone, toy_folder, **settings
    )


def test_scores_and_gradients_are_those_of_the_composed_embeddings(build, tiny):
    built = build(tiny).perturb()
    method, pairs, images = built.method, built.dataset.world_pairs("open").flip(0), built.images()
    composer, columns = method.composer, torch.tensor([17, 0, 4, 9])
    joined = torch.cat([composer.attrs[pairs[:, 0]], composer.objs[pairs[:, 1]]], dim=1)
    expected = cosine(method.encode(images), composer.compose(joined))[:, columns]
    scores = method.score(method.encode(images), method.prepare(pairs), columns)
    torch.testing.assert_close(scores, expected)
    gradients = [torch.autograd.grad(s.sum(), composer.parameters()) for s in (scores, expected)]
    torch.testing.assert_close(*gradients)


def test_feasibility_of_a_case_worked_by_hand(build, tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_text("a 1 0\nb 3 4\nc 0 1\nx 1 0\ny 4 3\nz -1 0\n")
    seen = torch.tensor([[0, 0], [0, 1], [1, 1]])  # nothing is seen with c or with z
    task = Task(("a", "b", "c"), ("x", "y", "z"), seen, torch.arange(3), world="open")
    method = CompCos(CompCosConfig(str(path)), build().backbone, task)
    method.end_epoch(1)
    expected = [
        [0, 0, (-0.8 - 1) / 2],
        [(0.8 + 0.6) / 2, 0, (-0.8 - 1) / 2],
        [(-1 + 0) / 2, (-1 + 0.8) / 2, -1],
    ]
    torch.testing.assert_close(method.own_feasibility.view(3, 3), torch.tensor(expected))


def test_the_first_open_epoch_has_the_closed_loss(build):
    closed, opened = build(), build(world="open")
    torch.testing.assert_close(*(b.method.loss(b.batch()) for b in (closed, opened)))


@pytest.mark.parametrize(("epoch", "margin"), [(1, 0.1), (4, 0.4), (9, 0.4)])
def test_the_margin_grows_to_its_full_size(build, epoch, margin):
    built = build(world="open", scale=10, margin=0.4, margin_epochs=4)
    method, batch = built.method, built.batch()
    method.end_epoch(epoch)
    logits = 10 * (built.scores(batch.images) - margin * method.own_feasibility)
    expected = F.cross_entropy(logits, 5 * batch.attr_idx + batch.obj_idx)
    torch.testing.assert_close(method.loss(batch), expected)


def test_feasibility_lowers_the_loss_and_leaves_the_scores(build):
    built = build(world="open")
    method, batch = built.method, built.batch()
    method.end_epoch(15)
    loss, scores = method.loss(batch), built.scores()
    method.own_feasibility[method.unseen_mask] += 0.5
    logits = 20 * (built.scores(batch.images) - 0.4 * method.own_feasibility)
    expected = F.cross_entropy(logits, 5 * batch.attr_idx + batch.obj_idx)
    torch.testing.assert_close(method.loss(batch), expected)
    assert expected < loss
    assert built.scores().equal(scores)


def test_a_checkpoint_holds_the_feasibility_and_the_epoch(build):
    trained, fresh = build(world="open").perturb(), build(world="open")
    trained.method.end_epoch(3)
    restore_state(fresh.method, trained_state(trained.method))
    assert fresh.method.loss(fresh.batch()).equal(trained.method.loss(trained.batch()))


def test_it_is_never_told_the_unseen_pairs(build):
    assert build(world="open").task.world_pairs is None


def test_a_files_vectors_start_the_embeddings_and_are_recorded(build, tmp_path):
    path, vectors = write_word_vectors(tmp_path)
    built = build(word_vectors=path)
    assert built.method.composer.objs.equal(torch.stack([vectors[o] for o in built.task.objs]))
    assert built.method.side_information == (f"word vectors: {portable_name(path)}",)
    with pytest.raises(DataError, match="zebra"):
        task = replace(built.task, objs=("zebra", *built.task.objs[1:]))
        CompCos(built.method.config, built.backbone, task)


def test_the_backbones_vectors_are_centred_and_rescaled(build, tiny):
    built = build(tiny)
    raw = built.backbone.name_vectors(built.task.attrs + built.task.objs)
    vectors = torch.cat([built.method.composer.attrs, built.method.composer.objs])
    torch.testing.assert_close(vectors, 3 * F.normalize(raw - raw.mean(dim=0)))
    assert built.method.side_information == (f"word vectors: text tower of {tiny}",)


def test_a_missing_file_is_refused_with_the_settings():
    with pytest.raises(ConfigError, match=r"method\.word_vectors=glove"):
        CompCosConfig(word_vectors="glove")

from dataclasses import replace

import pytest
import torch
from building import Built
from torch.nn import functional as F
from torch.nn.utils import get_total_norm

from czsl_bench.api import cosine
from czsl_bench.errors import ConfigError
from czsl_bench.methods.dfsp.method import mean_logits
from czsl_bench.methods.parts.prompts import primitive_rows, soft_prompts
from czsl_bench.training.step import backpropagate


@pytest.fixture(params=["dfsp_t2i", "dfsp_i2t", "dfsp_bif"])
def built(request, tiny, toy_folder):
    return Built(request.param, tiny, toy_folder, fusion_dropout=0.0).perturb()


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def prompts_of(method, pairs):
    return soft_prompts(method.context, method.vocabulary, primitive_rows(pairs, method.task))


def with_compute(built, **changes):
    built.backbone.place(replace(built.backbone.compute, **changes))


def gradients(built, batches):
    built.method.train().zero_grad()
    backpropagate(built.method, batches)
    return {name: p.grad for name, p in built.method.named_parameters() if p.requires_grad}


@torch.no_grad()
def test_scores_match_the_equations_one_image_and_primitive_at_a_time(built):
    method, text, pool = built.method, built.backbone.text, built.backbone.image.pool
    pairs, images, at = built.dataset.world_pairs("closed"), built.images([0, 5]), method.pooled_at
    states, rows = text.states(*prompts_of(method, pairs), method.positions), pairs.clone()
    rows[:, 1] += 4
    decomposed = torch.stack([states[(rows == n).any(dim=1)].mean(dim=0) for n in range(9)], dim=1)
    expected = []
    for tokens in images.split(1):
        fused, t_fused = tokens, method.text_self(states)[:, at]
        if method.config.fusion != "i2t":
            fused = method.image_cross(tokens, method.text_memory(decomposed.view(1, -1, 32)))
        if method.config.fusion != "t2i":
            memory = method.image_memory(tokens).view(1, -1, 9, 32)
            crossed = [method.text_cross(decomposed[None, :, n], memory[:, :, n]) for n in range(9)]
            u = method.text_self(torch.cat(crossed))[:, at]
            t_fused = method.recompose(u[rows].prod(dim=1))
        v = 0.8 * pool(tokens) + 0.2 * pool(method.image_self(fused))
        t = 0.8 * text.pool(states[:, at]) + 0.2 * text.pool(t_fused)
        expected.append(built.backbone.logit_scale * F.cosine_similarity(v, t))
    assert_close(built.scores(images, pairs), torch.stack(expected))


@pytest.mark.slow
def test_an_image_scores_the_same_alone_and_in_any_batch(built):
    images, order = built.images(), [4, 2, 0, 5, 1, 3]
    scores = built.scores(images)
    assert_close(built.scores(images[2:3]), scores[2:3])
    assert_close(built.scores(images[order]), scores[order])


@pytest.mark.parametrize("name", ["dfsp_i2t", "dfsp_bif"])
def test_each_image_gets_its_own_fused_text(name, tiny, toy_folder):
    built = Built(name, tiny, toy_folder)
    method, prepared = built.method, built.method.prepare_seen()
    primitives = method.fuse_primitives(built.images([0, 5]), prepared["D"])
    first, second = method.fuse_pairs(primitives, prepared["rows"])
    assert (first - second).abs().max() > 1e-3


@pytest.mark.slow
@torch.no_grad()
def test_scores_depend_on_the_decomposed_pairs_and_not_on_the_columns(built):
    method, pairs, whole = built.method, built.dataset.world_pairs("open"), built.scores()
    encoded, prepared = method.encode(built.images()), method.prepare(pairs)
    chunks = [method.score(encoded, prepared, columns) for columns in torch.arange(20).split(7)]
    assert_close(torch.cat(chunks, dim=1), whole)
    fewer = built.scores(pairs=pairs[:7])  # two attributes are absent from these
    assert fewer.isfinite().all()
    assert (fewer - whole[:, :7]).abs().max() > 1e-3


@pytest.mark.slow
def test_a_small_budget_changes_no_score_or_gradient(built):
    batch = built.batch([0, 9, 20])
    scores, expected = built.scores(), gradients(built, [batch])
    assert [name for name, grad in expected.items() if grad.abs().max() < 1e-6] == []
    with_compute(built, memory=1_200_000)
    assert_close(built.scores(), scores)
    assert_close(gradients(built, [built.batch([0, 9]), built.batch([20])]), expected)


def test_bfloat16_trains_and_scores_near_float32(tiny, toy_folder):
    built = Built("dfsp_bif", tiny, toy_folder, fusion_dropout=0.0).perturb()
    images, batch = built.images(), built.batch([0, 9])
    scores, expected = built.scores(images), gradients(built, [batch])
    with_compute(built, precision="bfloat16", memory=8_000_000)
    torch.testing.assert_close(built.scores(images), scores, rtol=0, atol=0.2)
    got = gradients(built, [batch])
    error = get_total_norm([got[name] - expected[name] for name in expected])
    assert error < 0.1 * get_total_norm(expected.values())


def test_a_mix_of_one_gives_the_unfused_logits(tiny, toy_folder):
    built = Built("dfsp_bif", tiny, toy_folder, mix=1.0).perturb()
    method, backbone = built.method, built.backbone
    pixels = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    t = backbone.text(*prompts_of(method, built.dataset.world_pairs("open")))
    scores = built.scores(backbone.image.trunk(pixels, method.frozen_depth))
    assert_close(scores, backbone.logit_scale * cosine(backbone.image(pixels), t))


def test_decomposition_averages_uneven_groups(tiny, toy_folder):
    method = Built("dfsp_t2i", tiny, toy_folder).method
    kept = {"tiny-clip": [0, 1, 2, 3, 4, 5, 6, 7], "tiny-siglip": [0, 1, 2, 3, 4, 5, 23]}[tiny]
    pairs = torch.tensor([[0, 0], [0, 1], [0, 2], [1, 0]])
    a, b, c, d = method.backbone.text.states(*prompts_of(method, pairs), torch.tensor(kept))
    absent = torch.zeros_like(a)
    expected = [(a + b + c) / 3, d, absent, absent, (a + d) / 2, b, c, absent, absent]
    assert_close(method.prepare(pairs)["D"], torch.stack(expected, dim=1))


def test_a_primitive_without_pairs_is_left_out_of_its_loss():
    z = torch.tensor([[1.0, 3.0, 8.0]], requires_grad=True)
    means = mean_logits(z, torch.tensor([0, 0, 2]), 3)
    assert means.tolist() == [[2.0, -torch.inf, 8.0]]
    F.cross_entropy(means, torch.tensor([0])).backward()
    assert_close(z.grad, torch.tensor(6.0).sigmoid() * torch.tensor([[-0.5, -0.5, 1.0]]))


def test_the_loss_weighs_its_three_parts(toy_folder):
    built = Built("dfsp_t2i", "tiny-clip", toy_folder, primitive_weight=0.5, prompt_weight=5.0)
    method, batch, seen = built.method, built.batch(), built.task.seen_pairs
    fused = built.scores(batch.images, seen)
    v, t = built.backbone.image.pool(batch.images), built.backbone.text(*prompts_of(method, seen))
    z = built.backbone.logit_scale * cosine(v, t)
    expected = F.cross_entropy(fused, batch.seen_idx) + 5 * F.cross_entropy(z, batch.seen_idx)
    for held, labels in zip(seen.T, (batch.attr_idx, batch.obj_idx), strict=True):
        means = torch.stack([z[:, held == n].mean(dim=1) for n in held.unique()], dim=1)
        expected += 0.5 * F.cross_entropy(means, labels)
    assert_close(method(batch), expected)


@pytest.mark.parametrize("key, value", [("mix", 1.2), ("fusion", "both"), ("prompt_weight", -1)])
def test_a_setting_out_of_range_is_named(toy_folder, key, value):
    with pytest.raises(ConfigError, match=f"method.{key}"):
        Built("dfsp_t2i", "tiny-clip", toy_folder, **{key: value})

import numpy as np
import pytest
import torch
from building import Built
from scipy.optimize import linear_sum_assignment
from torch.nn import functional as F

from czsl_bench.api import Task, cosine
from czsl_bench.errors import ConfigError
from czsl_bench.methods.ade.block import ConceptBlock
from czsl_bench.methods.ade.method import draw_partners
from czsl_bench.methods.ade.transport import best_flow, masses, pool_cells, similarity
from czsl_bench.methods.parts.partners import PartnerIndex


@pytest.fixture
def build(toy_folder):
    torch.manual_seed(0)
    return lambda backbone="tiny-clip", **settings: Built("ade", backbone, toy_folder, **settings)


def block_and_tokens(tokens):
    torch.manual_seed(0)
    return ConceptBlock(24, 12), torch.randn(3, tokens, 24), torch.randn(3, tokens, 24)


def test_a_block_equals_full_attention_read_at_the_class_token():
    block, x, y = block_and_tokens(10)
    own, stock = block.attention, torch.nn.MultiheadAttention(24, 12, batch_first=True)
    stock.in_proj_weight.data = torch.cat([own.query.weight, own.key.weight, own.value.weight])
    stock.out_proj = own.output
    mixed, mean_map = stock(block.norm_in(x), block.norm_in(y), block.norm_in(y))
    expected = block.norm_out(x + mixed + block.feed(block.norm_feed(x + mixed)))
    torch.testing.assert_close(block(block.project(x), block.project(y)), expected[:, 0])
    torch.testing.assert_close(
        block.attention_map(block.project(x), block.project(y)), 12 * mean_map
    )


@pytest.mark.parametrize(("tokens", "cells"), [(17, 16), (197, 49), (122, 36)])
def test_uniform_attention_gives_a_known_similarity(tokens, cells):
    block, x, y = block_and_tokens(tokens)
    block.attention.query.weight.data.zero_()
    expected = torch.full((3,), cells * 12 / tokens)
    torch.testing.assert_close(similarity(block, block.project(x), block.project(y)), expected)


def test_pooling_averages_squares_of_the_patch_grid():
    attention, corner = torch.rand(1, 17, 17), [3, 4, 7, 8]  # the top right of a 4×4 grid
    pooled = pool_cells(attention)[0]
    torch.testing.assert_close(pooled[0, 0], attention[0, 0, 0])
    torch.testing.assert_close(pooled[0, 2], attention[0, 0, corner].mean())
    torch.testing.assert_close(pooled[1, 2], attention[0, [1, 2, 5, 6]][:, corner].mean())


def test_the_flow_has_the_stated_marginals():
    torch.manual_seed(0)
    forth, back = torch.rand(2, 4, 10, 10)
    flow = best_flow(12 * forth[:, 1:, 1:], masses(back), masses(forth))
    shares = back[:, 0, 1:] / back[:, 0, 1:].sum(dim=1, keepdim=True)
    torch.testing.assert_close(flow.sum(dim=2), 9 * (shares + 1e-5) / (1 + 9e-5))
    torch.testing.assert_close(flow.sum(dim=1), masses(forth))


def test_the_flow_of_equal_masses_is_the_best_assignment():
    affinity = 12 * torch.rand(1, 9, 9, generator=torch.Generator().manual_seed(0))
    flow = best_flow(affinity, torch.ones(1, 9), torch.ones(1, 9))
    _, partner = linear_sum_assignment(affinity[0].numpy(), maximize=True)
    torch.testing.assert_close(flow[0], torch.eye(9)[partner])


def test_tied_gains_and_equal_masses_still_give_a_best_flow():
    affinity = torch.randint(3, (200, 12, 12), generator=torch.Generator().manual_seed(0)).float()
    flow = best_flow(affinity, torch.ones(200, 12), torch.ones(200, 12))
    best = [gains[linear_sum_assignment(gains, maximize=True)].sum() for gains in affinity]
    torch.testing.assert_close((flow * affinity).sum(dim=(1, 2)), torch.stack(best))
    torch.testing.assert_close(flow.sum(dim=1), torch.ones(200, 12))
    torch.testing.assert_close(flow.sum(dim=2), torch.ones(200, 12))


def test_attention_that_diverged_gives_a_loss_that_says_so():
    nan = torch.full((1, 4), torch.nan)
    assert best_flow(torch.ones(1, 4, 4), nan, nan).isnan().all()


@pytest.mark.parametrize("tokens", [17, 122])
def test_similarity_is_symmetric_and_its_gradient_holds_the_flow_fixed(tokens):
    block, x, y = block_and_tokens(tokens)
    x, y = block.project(x), block.project(y)
    got = similarity(block, x, y)
    torch.testing.assert_close(got, similarity(block, y, x))

    x_to_y, y_to_x = block.attention_map(x, y), block.attention_map(y, x)
    if tokens > 100:
        x_to_y, y_to_x = pool_cells(x_to_y), pool_cells(y_to_x)
    affinity = (x_to_y + y_to_x.mT)[:, 1:, 1:] / 2
    flow = best_flow(affinity, masses(y_to_x), masses(x_to_y)).detach()
    weights = [block.attention.query.weight, block.attention.key.weight]
    expected = torch.autograd.grad(affinity, weights, flow, retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(got.sum(), weights), expected)


@pytest.mark.parametrize(
    ("settings", "rivals"), [({}, 14), ({"world": "open"}, 20), ({"seen_only": True}, 9)]
)
def test_the_loss_is_five_cross_entropies_and_the_transport_term(build, settings, rivals):
    built = build(scale=50, **settings).perturb()
    method, batch = built.method, built.batch()
    assert len(method.rivals) == rivals
    assert (built.task.world_pairs is None) == ("seen_only" in settings)
    x, x_attr, x_obj = (
        built.backbone.image.summary_and_patches(each.images)
        for each in (batch, batch.partners["attr"], batch.partners["obj"])
    )

    def entropy(concept, x, y, embeddings, labels):
        block = method.blocks[concept]
        feature = method.embedders[concept](block(block.project(x), block.project(y)))
        return F.cross_entropy(50 * cosine(feature, embeddings), labels)

    def s(concept, y):
        block = method.blocks[concept]
        return similarity(block, block.project(x), block.project(y)).mean()

    attrs, objs, pairs = method.composer.attrs, method.composer.objs, method.rivals
    composed = method.composer.compose(torch.cat([attrs[pairs[:, 0]], objs[pairs[:, 1]]], dim=1))
    labels = [pairs.tolist().index(p) for p in built.task.seen_pairs[batch.seen_idx].tolist()]
    entropies = (
        entropy("pair", x, x, composed, torch.tensor(labels))
        + entropy("attr", x, x_attr, attrs, batch.attr_idx)
        + entropy("attr", x_attr, x, attrs, batch.attr_idx)
        + entropy("obj", x, x_obj, objs, batch.obj_idx)
        + entropy("obj", x_obj, x, objs, batch.obj_idx)
    )
    transport = s("attr", x_obj) + s("obj", x_attr) - s("attr", x_attr) - s("obj", x_obj)
    assert transport.abs() > 1e-3
    torch.testing.assert_close(method.loss(batch), entropies + transport)


def test_the_transport_term_trains_the_primitive_blocks_alone(build, tiny):
    gradients = []
    for weight in (0, 1):
        built = build(tiny, transport_weight=weight).perturb()
        built.method.loss(built.batch()).backward()
        gradients.append({c: b.attention.key.weight.grad for c, b in built.method.blocks.items()})
    without, with_it = gradients
    assert [c for c in without if not without[c].equal(with_it[c])] == ["attr", "obj"]


def test_partners_share_exactly_one_primitive_where_they_can():
    seen = torch.tensor([[0, 0], [0, 1], [0, 2], [1, 0], [2, 3]])
    task = Task(tuple("abc"), tuple("wxyz"), seen, torch.tensor([0, 1, 2, 2, 2, 3, 4, 4]))
    index, rng = PartnerIndex(task), np.random.default_rng(0)
    drawn = draw_partners(index, np.zeros(800, dtype=int), 0, rng)
    assert set(drawn["obj"]) == {5} and set(drawn["attr"]) == {1, 2, 3, 4}
    assert (drawn["attr"] == 1).mean() == pytest.approx(1 / 4, abs=0.05)  # by image, not by pair
    lonely = draw_partners(index, np.array([6]), 0, rng)
    assert (lonely["attr"][0], lonely["obj"][0]) == (7, 7)


def test_the_score_adds_the_product_of_the_primitives_cosines(build, tiny):
    built = build(tiny).perturb()
    method, images = built.method, built.images(range(17))  # as many images as tokens
    encoded, whole = method.encode(images), built.scores(images)
    method.primitive_weight = 0.0
    by_pair = method.prepare(built.dataset.world_pairs("open")).cosine(encoded["pair"])
    torch.testing.assert_close(built.scores(images), by_pair)
    by_attr = cosine(encoded["attr"], method.composer.attrs)
    by_obj = cosine(encoded["obj"], method.composer.objs)
    torch.testing.assert_close(whole - by_pair, (by_attr[:, :, None] * by_obj[:, None]).flatten(1))
    torch.testing.assert_close(built.scores(images[3:4]), by_pair[3:4])


def test_heads_must_divide_the_width(build):
    with pytest.raises(ConfigError, match="divisor of the token width, 48"):
        build(heads=7)

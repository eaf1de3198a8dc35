import pytest
import torch
from building import Built
from torch.testing import assert_close


@pytest.fixture
def built(toy_folder):
    return Built("vp_cmjl", "tiny-clip", toy_folder).perturb()


def test_a_proxy_starts_as_the_text_feature_of_its_bare_name(tiny, toy_folder):
    built = Built("vp_cmjl", tiny, toy_folder)
    text = built.backbone.text
    assert_close(built.method.proxies[[0, 5]], text(text.pieces(["faux leather", "cat"])))


def test_the_attention_weights_add_the_scale_to_each_images_attribute_logits(built):
    method, (encoded, prepared, columns) = built.method, built.open_world()
    t = prepared.text.t_attr
    cosines = method.scaled_cosine(method.attr_block(encoded.v[:, None], t[None])[:, 0], t)
    added = method.text_logits(encoded, prepared, columns).attr - cosines
    assert_close(added.sum(dim=1), torch.full((6,), built.backbone.logit_scale))


def test_the_primitives_probabilities_are_added(built):
    method, inputs = built.method, built.open_world()
    method.proxy_weight, method.text_weight = 0.3, 0.7
    z_pair = 0.3 * method.proxy_logits(*inputs).pair + 0.7 * method.text_logits(*inputs).pair
    assert_close((method.score(*inputs) - z_pair).sum(dim=1), torch.full((6,), 4.0 + 5.0))


@pytest.mark.parametrize("weight", [0.0, 0.3])
def test_the_proxies_count_only_with_a_weight(built, weight):
    built.method.proxy_weight = weight
    before = built.scores()
    built.method.proxies.data.neg_()
    assert torch.equal(built.scores(), before) == (weight == 0)


def test_the_divergence_moves_both_sides_and_is_zero_when_they_agree(built):
    method = built.method
    assert {"composer.weight", "contexts"} <= built.reached_by(method(built.batch())["divergence"])
    method.proxy_logits = method.text_logits
    assert method(built.batch())["divergence"] == 0

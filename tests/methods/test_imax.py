import pytest
import torch
from building import Built
from torch.nn import functional as F
from torch.testing import assert_close

from czsl_bench.methods.imax.layers import distance_to_objects


@pytest.fixture
def built(toy_folder):
    return Built("imax", "tiny-clip", toy_folder).perturb()


def test_the_complex_logit_matches_complex_arithmetic(built):
    method, (encoded, text, columns) = built.method, built.open_world()
    f_attr, (attr_idx, obj_idx) = method.attr_feature(encoded, text.t_obj), text.pairs.T
    unit = F.normalize
    x = torch.complex(unit(method.image_real(encoded.f_obj)), unit(method.image_imag(f_attr)))
    y_real, y_imag = unit(method.text_real(text.t_obj)), unit(method.text_imag(text.t_attr))
    product = x @ torch.complex(y_real[obj_idx], y_imag[attr_idx]).conj().T
    z = method.logits(encoded, text, columns).complex
    assert_close(z, built.backbone.logit_scale * (product.real - product.imag))
    by_attr = z.view(6, 4, 5).diff(dim=1)
    assert_close(by_attr, by_attr[..., :1].expand(-1, -1, 5))


def test_the_distances_from_moments_equal_the_direct_ones():
    torch.manual_seed(0)
    z, t_obj = torch.randn(3, 16, 7), torch.randn(5, 7)
    direct = (z[:, None] - t_obj[:, None]).square().mean(dim=2).sqrt()
    assert_close(distance_to_objects(z.mean(dim=1), z.var(dim=1, correction=0), t_obj), direct)


def test_the_attribute_loss_reaches_the_objects_prompts_and_not_their_pooling(built):
    method, inputs = built.method, built.open_world()
    loss = F.cross_entropy(method.logits(*inputs).attr, torch.zeros(6, dtype=torch.long))
    assert torch.autograd.grad(loss, inputs[1].t_obj, retain_graph=True)[0].any()
    reached = {name.partition(".")[0] for name in built.reached_by(loss)}
    assert "pool_attr" in reached
    assert "pool_obj" not in reached


def test_a_score_ignores_the_order_of_the_patches_and_the_other_images(built):
    images = built.images()
    scores = built.scores(images)
    assert_close(built.scores(images[:, [0, *range(16, 0, -1)]]), scores)
    assert_close(built.scores(images[2:3]), scores[2:3])


def test_without_adapters_the_whole_tower_is_cached(toy_folder):
    built = Built("imax", "tiny-clip", toy_folder, adapted_blocks=0)
    assert built.method.frozen_depth == 8
    assert not any(name.startswith("adapters") for name in built.trained)
    assert_close(built.method.encode(built.images()).v, built.backbone.image.pool(built.images()))

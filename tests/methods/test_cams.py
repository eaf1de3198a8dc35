import pytest
import torch
from building import Built
from torch.nn import functional as F
from torch.testing import assert_close

from czsl_bench.training.step import Optimiser


@pytest.fixture
def build(toy_folder):
    return lambda **settings: Built("cams", "tiny-clip", toy_folder, **settings)


@pytest.mark.parametrize("own_prompts", [True, False])
def test_attributes_have_their_own_prompts_unless_as_released(build, own_prompts):
    built = build(attr_prompts=own_prompts).perturb()
    inputs = built.open_world()
    assert torch.allclose(*inputs[1].t_attr[:2], atol=1e-6) != own_prompts
    loss = F.cross_entropy(built.method.logits(*inputs)[2], torch.zeros(6, dtype=torch.long))
    (gradient,) = torch.autograd.grad(loss, built.method.vocabulary)
    assert gradient.any() == own_prompts


def test_v_starts_as_the_frozen_feature_from_cached_tokens_and_ignores_the_latents(build):
    built, pixels = build(adapted_blocks=3), torch.randn(2, 3, 32, 32)
    method, tower = built.method, built.backbone.image
    assert method.frozen_depth == 5
    method.latents.data.mul_(9)
    assert_close(method.encode(tower.trunk(pixels, 5)).v, tower(pixels))


def test_cached_tokens_give_the_same_scores(build):
    built = build(adapted_blocks=3).perturb()
    cached = built.images(inputs=built.inputs(built.dataset.val, cache=True))
    assert_close(built.scores(cached), built.scores())


def test_the_order_of_the_latents_changes_no_score(build):
    built = build(global_weight=0.0).perturb()
    before = built.scores()
    built.method.latents.data = built.method.latents.data.flip(0)
    assert_close(built.scores(), before)
    built.method.latents.data[0].neg_()
    assert not torch.allclose(built.scores(), before, atol=1e-3)


def test_only_the_adapters_grow_with_the_blocks(build):
    def size(blocks):
        trained = build(adapted_blocks=blocks).trained
        return sum(p.numel() for name, p in trained.items() if not name.startswith("adapters"))

    assert size(1) == size(6)


def test_a_step_changes_its_own_scale_and_the_latents(build):
    built = build()
    method, scale = built.method.train(), built.backbone.logit_scale
    latents = method.latents.clone()
    Optimiser(method, built.config.train).step([built.batch()])
    assert method.scale.item() != pytest.approx(scale, abs=1e-5)
    assert not torch.equal(method.latents, latents)
    assert built.backbone.logit_scale == scale

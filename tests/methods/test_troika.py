import pytest
import torch
from building import Built
from torch.nn import functional as F
from torch.testing import assert_close

from czsl_bench.api import cosine
from czsl_bench.errors import ConfigError
from czsl_bench.methods.troika.method import TroikaConfig
from czsl_bench.recipes import resolve_recipe
from czsl_bench.registry import Registry
from czsl_bench.runtime.hardware import Compute
from czsl_bench.training.step import backpropagate


@torch.no_grad()
def logits(built):
    method, pairs = built.method, built.dataset.world_pairs("open")
    encoded = method.encode(built.images())
    return method.logits(encoded, method.prepare(pairs), torch.arange(len(pairs)))


@torch.no_grad()
def test_untrained_and_without_traction_it_is_the_backbone(tiny, toy_folder):
    built = Built("troika", tiny, toy_folder)
    method, text, tower = built.method, built.backbone.text, built.backbone.image
    pixels = torch.randn(2, 3, 32, 32)
    patches = method.encode(tower.trunk(pixels, 0)).patches
    assert patches.shape == (2, 1 + tower.grid**2, tower.feature_width)
    assert_close(patches[:, 0], tower(pixels))

    prepared = method.prepare(built.dataset.world_pairs("open"))
    written = text(text.pieces([f"a photo of {words}" for words in ("old cat", "old", "cat")]))
    ours = torch.stack([prepared.t_pair[6], prepared.t_attr[1], prepared.t_obj[1]])
    assert_close(ours, F.normalize(written))
    method.traction.strength.zero_()
    v = method.encode(built.images()).patches[:, 0]
    assert_close(logits(built)[0], built.backbone.logit_scale * cosine(v, prepared.t_pair))


@torch.no_grad()
def test_the_object_branch_reads_patches_normed_three_times(toy_folder):
    built = Built("troika", "tiny-clip", toy_folder).perturb()
    method = built.method
    patches, _, v = method.encode(built.images())
    patches = method.patch_norm(method.patch_norm(method.patch_norm(patches)))
    q = t = method.prepare(method.seen_pairs).t_obj.expand(len(v), -1, -1)
    for layer in method.traction.layers:
        q = q + layer.attention(q, patches)
        q = q + layer.feed(layer.norm(q))
    cosines = F.cosine_similarity(v[:, None], t + method.traction.strength * q, dim=-1)
    assert_close(logits(built)[2], built.backbone.logit_scale * cosines)


def test_the_score_adds_the_product_of_the_primitives_probabilities(tiny, toy_folder):
    built = Built("troika", tiny, toy_folder).perturb()
    pair, attr, obj = logits(built)
    product = attr.softmax(dim=1)[:, :, None] * obj.softmax(dim=1)[:, None]  # [B, A, O]
    assert_close(built.scores(), pair + product.flatten(1))


@pytest.mark.parametrize(
    ("table", "moved"), [("contexts", [False, True, False]), ("vocabulary", [True, True, False])]
)
def test_attribute_prompts_leave_other_branches_alone(tiny, toy_folder, table, moved):
    built = Built("troika", tiny, toy_folder).perturb()
    before, row = logits(built), getattr(built.method, table).data[1]
    row += torch.linspace(-1, 1, row.shape[-1])
    after = logits(built)
    assert [not a.allclose(b, atol=1e-5) for a, b in zip(after, before, strict=True)] == moved


def test_a_score_ignores_batch_mates_other_pairs_and_chunking(tiny, toy_folder):
    built = Built("troika", tiny, toy_folder).perturb()
    # As many images as tokens, so that swapping the two axes would raise no error.
    images = built.images(range(17))
    scores, pairs = built.scores(images), built.dataset.world_pairs("open")
    assert_close(built.scores(images.flip(0)), scores.flip(0))
    assert_close(built.scores(images[3:4], pairs[[7, 2]]), scores[3:4, [7, 2]])
    built.backbone.place(Compute(memory=2**22))
    assert_close(built.scores(images), scores)


@torch.no_grad()
def test_the_loss_adds_the_weighted_primitive_losses_to_the_pair_loss(tiny, toy_folder):
    built = Built("troika", tiny, toy_folder, primitive_weight=0.25).perturb()
    method, batch = built.method, built.batch()
    encoded, prepared = method.encode(batch.images), method.prepare(method.seen_pairs)
    pair, attr, obj = method.logits(encoded, prepared, torch.arange(len(method.seen_pairs)))
    expected = (
        F.cross_entropy(pair, batch.seen_idx)
        + 0.25 * F.cross_entropy(attr, batch.attr_idx)
        + 0.25 * F.cross_entropy(obj, batch.obj_idx)
    )
    assert_close(method(batch), expected)


def test_bfloat16_trains_and_scores_near_float32(tiny, toy_folder):
    built = Built("troika", tiny, toy_folder, adapter_dropout=0, disentangler_dropout=0).perturb()
    images, batch = built.images(range(2)), built.batch()
    loss = backpropagate(built.method.train(), [batch])
    scores = built.scores(images)
    built.backbone.place(Compute(precision="bfloat16"))
    assert_close(built.scores(images), scores, atol=0.5, rtol=0)
    assert backpropagate(built.method.train(), [batch]) == pytest.approx(loss, rel=0.02)


def test_all_that_trains_gets_one_gradient_at_any_budget(tiny, toy_folder):
    built = Built("troika", tiny, toy_folder).perturb()
    method, found = built.method.train(), []
    for memory in (2**33, 2**22):
        built.backbone.place(Compute(memory=memory))
        method.zero_grad()
        torch.manual_seed(0)
        backpropagate(method, [built.batch()])
        found.append({n: p.grad for n, p in method.named_parameters() if not n.startswith("back")})
    assert [name for name, grad in found[0].items() if grad is None or not grad.any()] == []
    assert not any(param.requires_grad for param in built.backbone.parameters())
    assert_close(*found, atol=1e-4, rtol=1e-3)


def test_a_batch_of_one_is_refused(toy_folder):
    built = Built("troika", "tiny-clip", toy_folder)
    with pytest.raises(ConfigError, match=r"train\.batch_size"):
        built.method.train()(built.batch([0]))


@pytest.mark.parametrize("setting", [{"traction_layers": 0}, {"traction_dropout": 1.0}])
def test_a_bad_setting_is_refused_by_name(toy_folder, setting):
    with pytest.raises(ConfigError, match=f"method.{next(iter(setting))}"):
        Built("troika", "tiny-clip", toy_folder, **setting)


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [
        ("mit-states", TroikaConfig(traction_layers=3, traction_dropout=0.1)),
        ("ut-zappos", TroikaConfig()),
        ("cgqa", TroikaConfig(primitive_weight=0.1, primitive_dropout=0.0)),
    ],
)
def test_paper_recipes_undo_the_general_one(dataset, expected):
    registry = Registry()
    entry, card = registry.get("methods", "troika"), registry.get("datasets", dataset).spec
    assert resolve_recipe(registry, entry, TroikaConfig, card, {}).config.method == expected

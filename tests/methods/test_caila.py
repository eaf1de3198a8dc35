from dataclasses import replace

import numpy as np
import pytest
import torch
from building import Built
from torch.nn import functional as F
from torch.nn.utils import get_total_norm
from torch.testing import assert_close

from czsl_bench.errors import ConfigError
from czsl_bench.methods.caila.adapters import ConceptAdapters
from czsl_bench.methods.caila.config import CAILAConfig
from czsl_bench.methods.caila.shift import DonorSampler
from czsl_bench.methods.parts.adapters import zero
from czsl_bench.recipes import resolve_recipe
from czsl_bench.registry import Registry
from czsl_bench.runtime.hardware import Compute


def gradients(method, batch):
    method.zero_grad()
    with method.backbone.compute.autocast():
        method(batch).backward()
    return {name: p.grad for name, p in method.named_parameters() if p.requires_grad}


@torch.no_grad()
def test_with_zero_adapters_every_feature_is_the_backbones(tiny, toy_folder):
    built = Built("caila", tiny, toy_folder, start_at_zero=True)
    method, text, images = built.method, built.backbone.text, built.images()
    encoded = method.encode(images)
    for feature in (encoded.f_pair, *method.primitive_features(encoded)):
        assert_close(feature, built.backbone.image(images), atol=1e-5, rtol=1e-4)

    prompts = [
        f"a photo of a {words}" for words in ("old traffic light", "old object", "traffic light")
    ]
    expected = F.normalize(text(text.pieces(prompts)).mean(dim=0), dim=0)
    assert_close(method.prepare(torch.tensor([[1, 3]])).t_mixed[0], expected)


@torch.no_grad()
def test_the_mixture_averages_bottlenecks_and_outputs():
    site = ConceptAdapters(("attr", "obj", "mixture"), 8, torch.nn.GELU(), CAILAConfig())
    (attr, obj, mixture), h = site.of.values(), torch.randn(2, 3, 8)
    z_mean = sum(F.gelu(adapter.down(h)) for adapter in (attr, obj, mixture)) / 3
    assert_close(site(h, "mixture"), h + (attr(h) + obj(h) + mixture.up(z_mean)) / 3)
    zero(obj.up, mixture.up)
    assert attr(h).any()
    assert_close(site.mix(h), attr(h) / 3)


@torch.no_grad()
@pytest.mark.parametrize(("role", "shifted", "kept"), [("attr", 0, 1), ("obj", 1, 0)])
def test_a_shift_takes_one_primitive_from_the_donor(toy_folder, role, shifted, kept):
    built = Built("caila", "tiny-clip", toy_folder, shift_rate=1.0).perturb()
    method, batch = built.method, built.batch(range(0, 27, 2))
    donors = batch.partners[role]
    rows, plain = donors.rows, method.encode(batch.images)
    mixed, given = replace(batch, partners={role: donors}), []
    method.loss_from = lambda outputs, batch: given.extend([outputs.encoded, batch])
    method.loss(mixed)
    encoded, labels = given[0], (given[1].attr_idx, given[1].obj_idx)
    features = method.primitive_features(encoded)
    of_donors = method.primitive_features(method.encode(donors.images))

    assert len(rows)
    assert_close(features[kept], method.primitive_features(plain)[kept])
    assert_close(features[shifted][rows], of_donors[shifted], atol=1e-5, rtol=1e-4)
    changed = (encoded.f_pair - plain.f_pair).abs().amax(dim=1) > 1e-4
    assert changed.nonzero()[:, 0].tolist() == rows.tolist()
    assert labels[kept].equal((batch.attr_idx, batch.obj_idx)[kept])
    assert labels[shifted][rows].equal((donors.attr_idx, donors.obj_idx)[shifted])
    assert method.seen_pairs[method.seen_row[tuple(labels)]].equal(torch.stack(labels, dim=1))


def test_donors_come_at_the_rate_and_make_another_seen_pair(toy_folder):
    task = Built("caila", "tiny-clip", toy_folder).task
    labels, seen = task.train_labels.tolist(), task.seen_pairs.tolist()
    images = np.tile(np.arange(len(labels)), 200)
    donors = DonorSampler(task, 0.1)(images, 0, np.random.default_rng(0))
    assert not ((donors["attr"] >= 0) & (donors["obj"] >= 0)).any()
    for shifted, drawn in enumerate((donors["attr"], donors["obj"])):
        assert (drawn >= 0).mean() == pytest.approx(0.05, abs=0.01)
        for image, donor in zip(images[drawn >= 0], drawn[drawn >= 0], strict=True):
            new = list(labels[image])
            new[shifted] = labels[donor][shifted]
            has_choice = sum(pair[1 - shifted] == new[1 - shifted] for pair in seen) > 1
            assert new in seen
            assert (new != labels[image]) == has_choice


@torch.no_grad()
def test_the_loss_has_three_terms_and_the_primitive_scales_start_higher(toy_folder):
    built = Built("caila", "tiny-clip", toy_folder, primitive_scale=20, shift_rate=0)
    method, batch, scale = built.method, built.batch(), built.backbone.logit_scale
    encoded, text = method.encode(batch.images), method.prepare(method.seen_pairs)
    features = encoded.f_pair, *method.primitive_features(encoded)
    labels = batch.seen_idx, batch.attr_idx, batch.obj_idx
    expected = sum(
        F.cross_entropy(factor * scale * F.normalize(f) @ F.normalize(t).T, label)
        for factor, f, t, label in zip((1, 20, 20), features, text, labels, strict=True)
    )
    assert_close(method(batch), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("adapted_blocks", [None, 3])
def test_all_that_trains_gets_one_gradient_at_any_budget(tiny, toy_folder, adapted_blocks):
    built = Built("caila", tiny, toy_folder, adapted_blocks=adapted_blocks, shift_rate=0.5)
    method, batch = built.perturb().method.train(), built.batch()
    plain = gradients(method, batch)
    assert [name for name, grad in plain.items() if grad is None or not grad.any()] == []
    built.backbone.place(Compute(memory=2**23))
    assert_close(gradients(method, batch), plain, atol=1e-4, rtol=1e-3)

    text, table = built.backbone.text, plain["backbone.text_tower.token_embedding.weight"]
    assert not table[[*text.tokenizer.start, *text.tokenizer.pieces("a photo of a")]].any()
    assert table[[text.tokenizer.end, *text.tokenizer.pieces("old object")]].any(dim=1).all()


def test_a_score_depends_on_its_own_image_and_pair_alone(tiny, toy_folder):
    built = Built("caila", tiny, toy_folder).perturb()
    # As many images as tokens, so that swapping the two axes would raise no error.
    images = built.images(range(built.backbone.image.num_tokens))
    scores, pairs = built.scores(images), built.dataset.world_pairs("open")
    assert_close(built.scores(images.flip(0)), scores.flip(0))
    assert_close(built.scores(images[3:4], pairs[[7, 2]]), scores[3:4, [7, 2]])


@pytest.mark.slow
def test_bfloat16_trains_and_scores_near_float32(tiny, toy_folder):
    built = Built("caila", tiny, toy_folder).perturb()
    images, batch = built.images(range(2)), built.batch([0, 9])
    scores, expected = built.scores(images), gradients(built.method, batch)
    built.backbone.place(Compute(precision="bfloat16"))
    assert_close(built.scores(images), scores, atol=0.05, rtol=0)
    got = gradients(built.method, batch)
    error = get_total_norm([got[name] - expected[name] for name in expected])
    assert error < 0.1 * get_total_norm(expected.values())


def test_aliases_reach_the_prompts_and_the_record(toy_folder):
    built = Built("caila", "tiny-clip", toy_folder, aliases=["Faux.Leather=wet"])
    t_attr = built.method.prepare(built.method.seen_pairs).t_attr
    assert_close(t_attr[0], t_attr[3])
    assert built.method.side_information == ("renamed labels",)


@pytest.mark.parametrize(
    "setting",
    [
        {"aliases": ["Faux.Lether=fake leather"]},
        {"aliases": ["old"]},
        {"adapted_blocks": 9},
        {"mixture_blocks": 9},
        {"shift_rate": 1.5},
        {"primitive_scale": 0},
    ],
)
def test_a_bad_setting_is_refused_by_name(toy_folder, setting):
    with pytest.raises(ConfigError, match=f"method.{next(iter(setting))}"):
        Built("caila", "tiny-clip", toy_folder, **setting)


@pytest.mark.parametrize("dataset", ["mit-states", "ut-zappos", "cgqa"])
def test_paper_recipes_undo_the_general_one(dataset):
    registry = Registry()
    entry, card = registry.get("methods", "caila"), registry.get("datasets", dataset).spec
    config = resolve_recipe(registry, entry, CAILAConfig, card, {}).config
    dropout = 0.1 if dataset == "ut-zappos" else 0.5
    assert replace(config.method, aliases=[]) == CAILAConfig(dropout=dropout)
    assert (config.train.weight_decay, config.train.epochs) == (5e-5, 20)

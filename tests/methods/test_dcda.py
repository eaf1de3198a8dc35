from functools import partial

import numpy as np
import pytest
import torch
from building import Built

from czsl_bench.api import Task, cosine
from czsl_bench.config import TrainConfig
from czsl_bench.errors import ConfigError
from czsl_bench.methods.dcda.sampling import AuxiliarySampler
from czsl_bench.training.step import Optimiser, backpropagate

ABLATIONS = [
    {},
    {"l_adapters": False},
    {"v_adapters": False},
    {"graph": False},
    {"auxiliaries": False},
    {"graph": False, "auxiliaries": False},
    {"l_position": "outside"},
    {"v_position": "inside"},
    {"l_blocks": 1, "v_blocks": 6},
    {"l_blocks": 6, "v_blocks": 1},
    {"image_tower": "adapters"},
    {"image_tower": "finetuned"},
    {"image_tower": "adapters", "v_adapters": False},
    {"gnn": "gat"},
    {"embeddings": "primitives"},
]


def dcda(backbone, folder, **settings):
    return Built("dcda_prg", backbone, folder, gnn_hidden=20, **settings)


def test_untrained_it_is_the_backbone_with_three_prompts(toy_folder, tiny):
    built = dcda(tiny, toy_folder)
    image, text, task = built.backbone.image, built.backbone.text, built.task
    pixels = torch.randn(2, 3, 32, 32)
    expected = sum(
        cosine(
            image(pixels),
            text(text.pieces([form.format(a=a, o=o) for a in task.attrs for o in task.objs])),
        )
        for form in ("a photo of {a} {o}", "a photo of {a} object", "a photo of {o}")
    )
    scores = built.scores(image.trunk(pixels, built.method.frozen_depth))
    torch.testing.assert_close(scores, expected)


@pytest.mark.parametrize("embeddings", ["pieces", "primitives"])
def test_the_prefix_and_aliases_reach_all_three_prompts(toy_folder, embeddings):
    words = {"prefix": "a photo of a", "aliases": ["Faux.Leather=shiny", "traffic_light=lamp"]}
    built = dcda("tiny-clip", toy_folder, embeddings=embeddings, **words)
    text, got = built.backbone.text, built.method.prepare(torch.tensor([[0, 3]]))
    prompts = [f"a photo of a {name}" for name in ("shiny lamp", "shiny object", "lamp")]
    features = torch.stack([got.t_pair[0], got.t_attr[0], got.t_obj[3]])
    torch.testing.assert_close(features, text(text.pieces(prompts)))
    assert built.method.side_information == ("renamed labels",)


@pytest.mark.parametrize("settings", [{"prefix": " "}, {"aliases": ["old"]}, {"aliases": ["x=y"]}])
def test_unusable_words_are_refused_by_their_key(toy_folder, settings):
    with pytest.raises(ConfigError, match=f"method.{next(iter(settings))}"):
        dcda("tiny-clip", toy_folder, **settings)


def as_written(cross, q, kv):
    z = cross.attention(cross.query_norm(q), cross.memory_norm(kv))
    return z + cross.feed(cross.feed_norm(z))


def test_three_streams_follow_the_papers_equations_from_pixels(toy_folder, tiny):
    built = dcda(tiny, toy_folder).perturb()
    tower, side = built.backbone.image, built.method.image_side
    pixels = torch.randn(3, 2, 3, 32, 32)
    h, h_a, h_o = (tower.trunk(x, 5) for x in pixels)
    for index in (5, 6, 7):
        h, h_a, h_o = (tower.blocks[index](x) for x in (h, h_a, h_o))
        x_a, x_o = (partial(as_written, x) for x in side.v_adapters[f"{index}_feed"].children())
        to_a, to_o = x_a(q=h_a, kv=h), x_o(q=h_o, kv=h)
        expected = [tower.pool(x) for x in (h + to_a + to_o, h + to_a, h + to_o)]
        h, h_a, h_o = h + to_a + to_o, h_a + x_a(q=h, kv=h_a), h_o + x_o(q=h, kv=h_o)
    got = side(tower, [tower.trunk(x, side.frozen_depth) for x in pixels])
    torch.testing.assert_close(list(got), expected, atol=1e-4, rtol=1e-4)
    trained = list(side.parameters())
    gradients = (
        torch.autograd.grad(sum(v.sin().sum() for v in x), trained) for x in (got, expected)
    )
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("settings", ABLATIONS, ids=str)
def test_every_variant_trains_all_its_weights_and_scores_images_alone(toy_folder, tiny, settings):
    built = dcda(tiny, toy_folder, **settings).perturb()
    images = built.images(range(built.backbone.image.num_tokens))
    together = built.scores(images)
    torch.testing.assert_close(built.scores(images[3:4]), together[3:4], atol=1e-5, rtol=0)

    before = {name: param.clone() for name, param in built.method.named_parameters()}
    Optimiser(built.method.train(), TrainConfig(weight_decay=0)).step([built.batch()])
    for name, param in built.method.named_parameters():
        assert torch.equal(param, before[name]) != param.requires_grad, name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "l_adapters", "v_adapters", "partners", "frozen_depth"),
    [
        ({}, 6, 3, True, 6),
        ({"l_adapters": False}, 0, 3, True, 6),
        ({"v_adapters": False}, 6, 0, False, "pooled"),
        ({"graph": False, "auxiliaries": False}, 0, 3, False, 6),
        ({"l_position": "outside", "v_position": "inside"}, 3, 6, True, 5),
        ({"l_blocks": 1, "v_blocks": 6}, 2, 6, True, 3),
        ({"image_tower": "adapters"}, 6, 3, True, 0),
        ({"image_tower": "finetuned"}, 6, 3, True, "pixels"),
    ],
)
def test_switches_build_what_they_say(
    toy_folder, settings, l_adapters, v_adapters, partners, frozen_depth
):
    built = dcda("tiny-clip", toy_folder, **settings)
    method = built.method
    assert len(method.text_side.l_adapters) == l_adapters
    assert len(method.image_side.v_adapters) == v_adapters
    assert bool(built.batch().partners) == partners
    assert method.frozen_depth == frozen_depth
    assert method.text_side.prompts.pieces.requires_grad == settings.get("l_adapters", True)
    words = "a photo of object faux leather old orange wet car cat traffic light tree"
    assert len(method.text_side.prompts.pieces) == len(words.split())  # not the whole vocabulary


def test_more_blocks_than_the_tower_has_are_refused(toy_folder):
    with pytest.raises(ConfigError, match="at most the tower's 8 blocks"):
        dcda("tiny-clip", toy_folder, v_blocks=9)


@pytest.mark.parametrize("graph", [True, False])
def test_a_pairs_prompt_reaches_its_attribute_only_through_the_graph(toy_folder, tiny, graph):
    built = dcda(tiny, toy_folder, graph=graph).perturb()
    side, pairs = built.method.text_side, built.task.seen_pairs
    before, bodies = built.method.prepare(pairs).t_attr, side.bodies(pairs)
    bodies[-1, :2] = bodies[-1, :2].flip(0)
    side.bodies = lambda pairs: bodies
    moved = (built.method.prepare(pairs).t_attr - before)[pairs[-1, 0]].abs().max()
    assert (moved > 1e-4) == graph


def test_accumulated_batches_give_one_large_batchs_gradient(toy_folder, tiny):
    built = dcda(tiny, toy_folder, gnn_dropout=0.0, auxiliaries=False).perturb()
    method, gradients = built.method.train(), []
    for batches in ([range(7)], [range(5), range(5, 7)]):
        method.zero_grad()
        backpropagate(method, [built.batch(indices) for indices in batches])
        gradients.append([param.grad for param in method.parameters() if param.requires_grad])
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


# Attribute 0 is seen with objects 0 to 3, whose relevance to object 0 is 3, 2 and 1.
SEEN = [(0, 0), (0, 1), (0, 2), (0, 3), (1, 0), (1, 1), (1, 2), (2, 0), (2, 1), (3, 4), (4, 5)]
IMAGES = [1, 1, 2, 4, 1, 3, 1, 1, 1, 2, 1]
PAIR_OF = np.repeat(np.arange(len(SEEN)), IMAGES)


def draws(rules, image, representatives=2, batch_number=0, count=2000):
    task = Task(tuple("abcde"), tuple("uvwxyz"), torch.tensor(SEEN), torch.tensor(PAIR_OF))
    sampler = AuxiliarySampler(task, rules, representatives)
    return sampler(np.full(count, image), batch_number, np.random.default_rng(0))


def softmax(*values):
    return np.exp(values) / np.exp(values).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "same_attr", "same_obj"),
    [
        ("uniform", [1 / 3, 1 / 3, 1 / 3], [1 / 2, 1 / 2]),
        ("most", [3 / 5, 2 / 5, 0], [3 / 5, 2 / 5]),
        ("least", [0, *softmax(-2 / 3, -1 / 3)], softmax(-3 / 5, -2 / 5)),
        ("tail", [4 / 7, 2 / 7, 1 / 7], [1 / 2, 1 / 2]),
    ],
)
def test_each_rule_draws_with_its_probabilities(rule, same_attr, same_obj):
    drawn = draws([rule], image=0)
    for role, pairs, expected in (("attr", [1, 2, 3], same_attr), ("obj", [4, 7], same_obj)):
        shares = np.bincount(PAIR_OF[drawn[role]], minlength=len(SEEN)) / len(drawn[role])
        assert shares[pairs].sum() == pytest.approx(1)
        assert shares[pairs] == pytest.approx(expected, abs=0.03)
        assert list(shares[pairs] == 0) == [share == 0 for share in expected]


def test_ties_in_relevance_go_to_the_lower_index():
    image = list(PAIR_OF).index(3)  # every other object shares one attribute with object 3
    for rule in ("most", "least"):
        assert set(PAIR_OF[draws([rule], image, count=50)["attr"]]) == {0, 1}


def test_without_a_candidate_the_partner_is_another_image_of_the_pair_or_the_target():
    first, last = list(PAIR_OF).index(9), len(PAIR_OF) - 1
    assert set(draws(["most"], first, count=20)["attr"]) == {first + 1}
    assert set(draws(["most"], last, count=20)["obj"]) == {last}


def test_rules_switch_batch_by_batch():
    chosen = [draws(["most", "least"], 0, 1, number, count=1)["attr"][0] for number in range(4)]
    assert list(PAIR_OF[chosen]) == [1, 3, 1, 3]


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("dcda_rd", ["uniform"]),
        ("dcda_prg", ["most", "least"]),
        ("dcda_prg_n", ["most", "tail", "least", "tail"]),
    ],
)
def test_each_variant_has_its_rules_and_gets_partners_that_share_a_primitive(
    toy_folder, name, rules
):
    built = Built(name, "tiny-clip", toy_folder, gnn_hidden=4)
    batch = built.batch()
    assert list(built.method.sampler.rules) == rules
    assert torch.equal(batch.partners["attr"].attr_idx, batch.attr_idx)
    assert torch.equal(batch.partners["obj"].obj_idx, batch.obj_idx)

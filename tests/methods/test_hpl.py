import pytest
import torch
from building import Built
from torch.nn import functional as F

from czsl_bench.errors import ConfigError


def test_alpha_zero_is_csp_with_the_same_table(tiny, toy_folder):
    hpl, csp = Built("hpl", tiny, toy_folder, alpha=0.0).perturb(), Built("csp", tiny, toy_folder)
    csp.method.vocabulary.data.copy_(hpl.method.pair_words)
    torch.testing.assert_close(hpl.scores(), csp.scores())


def test_alpha_one_ranks_attributes_alike_for_every_object(tiny, toy_folder):
    scores = Built("hpl", tiny, toy_folder, alpha=1.0).perturb().scores().view(6, 4, 5)
    gaps = scores[:, 1:] - scores[:, :1]
    assert gaps.abs().max() > 0.01
    torch.testing.assert_close(gaps, gaps[..., :1].expand_as(gaps))


def test_primitive_prompts_start_as_their_sentences(tiny, toy_folder):
    built = Built("hpl", tiny, toy_folder)
    text, prepared = built.backbone.text, built.method.prepare(built.method.seen_pairs)
    written = text(text.pieces(["a photo of old thing", "a photo of the cat"]))
    torch.testing.assert_close(torch.stack([prepared.t_attr[1], prepared.t_obj[1]]), written)


def test_the_attribute_loss_reaches_only_attribute_words_and_thing(tiny, toy_folder):
    built = Built("hpl", tiny, toy_folder).perturb()
    method, batch = built.method, built.batch()
    (z_attr,) = method.logits(batch.images, method.prepare_seen().t_attr)
    F.cross_entropy(z_attr, batch.attr_idx).backward()
    assert not method.pair_words.grad.any()
    assert method.primitive_words.grad.any(dim=1).tolist() == [True] * 4 + [False] * 5
    assert method.fillers.grad.any(dim=1).tolist() == [False, True]


@torch.no_grad()
def test_the_score_mixes_three_logits_and_the_loss_averages_their_cross_entropies(toy_folder):
    built = Built("hpl", "tiny-clip", toy_folder, alpha=0.3).perturb()
    method, batch, seen = built.method, built.batch(), built.task.seen_pairs
    pair, attr, obj = (
        built.backbone.logit_scale * F.normalize(batch.images) @ F.normalize(classifiers).T
        for classifiers in method.prepare(seen)[1:]
    )
    expected = 0.7 * pair + 0.3 * (attr[:, seen[:, 0]] + obj[:, seen[:, 1]])
    torch.testing.assert_close(built.scores(batch.images, seen), expected)
    total = (
        F.cross_entropy(pair, batch.seen_idx)
        + F.cross_entropy(attr, batch.attr_idx)
        + F.cross_entropy(obj, batch.obj_idx)
    )
    torch.testing.assert_close(method(batch), total / 3)


def test_switches_choose_what_trains(toy_folder):
    def trained(**settings):
        method = Built("hpl", "tiny-clip", toy_folder, **settings).method
        return {name for name, param in method.named_parameters() if param.requires_grad}

    tables = {"pair_words", "primitive_words"}
    assert trained() == tables | {"fillers"}
    assert trained(train_fillers=False, train_prefix=True) == tables | {"context"}


def test_alpha_is_searched_unless_given(toy_folder):
    grid = Built("hpl", "tiny-clip", toy_folder).method.inference_grid
    assert sorted(grid["alpha"]) == [i / 10 for i in range(11)]
    assert not Built("hpl", "tiny-clip", toy_folder, alpha=0.3).method.inference_grid
    with pytest.raises(ConfigError, match=r"method\.alpha"):
        Built("hpl", "tiny-clip", toy_folder, alpha=1.5)

"""The streaming evaluator against the definitions, applied to the whole matrix by brute force."""

from itertools import product

import numpy as np
import pytest
import torch
from naive_evaluator import NaiveEvaluator, shrink_tiles

f32 = np.float32


SCORES = {
    "smooth": lambda x: x,
    "tied": lambda x: np.round(x),  # has −0 as well as +0
    "negative": lambda x: x - 4,
    "merged_by_the_bias": lambda x: 1 + 2e-5 * x,
    "coarser_than_the_offset": lambda x: 4096 + 5e-4 * x,
    "constant": lambda x: np.zeros_like(x),
}


def random_case(seed, kind, *, masked, attrs=7, objs=11, images=30, seen=12):
    rng = np.random.default_rng(seed)
    pairs = rng.permutation(list(product(range(attrs), range(objs))))
    train, others = np.split(rng.permutation(len(pairs)), [seen])
    listed = np.concatenate([train[:5], others[:20]])
    truth = rng.choice(listed, images)
    truth[:3] = train[0], others[0], others[-1]  # the last is in no list
    scores = rng.normal(size=(images, len(pairs)))
    scores[np.arange(images), truth] += np.sqrt(2 * np.log(len(pairs))) - 0.5
    case = {
        "pairs": pairs,
        "train_pairs": pairs[train],
        "eval_pairs": pairs[listed],
        "labels": pairs[truth],
        "scores": SCORES[kind](scores).astype(f32),
    }
    if masked:
        case["feasibility"] = rng.normal(0.2, 0.25, len(pairs)).round(2).astype(f32)
        case["feasibility"][listed] += f32(0.2)
        case["feasibility"][train] = 0
    return case


@pytest.fixture(params=["as_shipped", "miniature"])
def tile_sizes(request, monkeypatch):
    if request.param == "miniature":
        shrink_tiles(monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize("topk", [1, 2, 5, 12])
@pytest.mark.parametrize("world", ["closed", "open"])
def test_unmasked_worlds_match(kind, topk, world, tile_sizes, evaluate):
    case = random_case(topk, kind, masked=False, images=70 if topk < 5 else 20)
    for block in (None, (16, 30)):
        NaiveEvaluator(case, world, topk).check(evaluate(case, block, world=world, topk=topk))


@pytest.mark.slow
@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize("topk", [1, 3])
@pytest.mark.parametrize("pair", [(0.3, 0.1), (0, 0.45), (-0.1, -10), (5, 5), (1e-60, 0)], ids=str)
def test_given_thresholds_match(kind, topk, pair, tile_sizes, evaluate):
    case = random_case(topk + 10, kind, masked=True)
    thresholds = dict(zip(("standard", "exact"), pair, strict=True))
    result = evaluate(case, (20, 50), world="open", topk=topk, thresholds=thresholds)
    NaiveEvaluator(case, "open", topk).check(result, thresholds)


@pytest.mark.slow
@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize("topk", [1, 3])
def test_each_mode_searches_its_own_threshold(kind, topk, tile_sizes, evaluate):
    case = random_case(topk + 20, kind, masked=True, images=20)
    naive = NaiveEvaluator(case, "open", topk)
    thresholds = {mode: naive.search(mode) for mode in ("standard", "exact")}
    for block in (None, (9, 40)):
        naive.check(evaluate(case, block, world="open", topk=topk), thresholds)


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="GPU")),
        pytest.param("mps", marks=pytest.mark.skipif(not torch.mps.is_available(), reason="GPU")),
    ],
)
@pytest.mark.parametrize(("kind", "topk"), [("smooth", 1), ("tied", 2)])
def test_a_wide_matrix_matches(kind, topk, device, evaluate):
    case = random_case(3, kind, masked=True, attrs=61, objs=83, images=12, seen=200)
    naive = NaiveEvaluator(case, "open", topk)
    thresholds = {mode: naive.search(mode) for mode in ("standard", "exact")}
    naive.check(evaluate(case, device=device, world="open", topk=topk), thresholds)


@pytest.mark.parametrize("kind", SCORES)
def test_breakpoints_and_bias_say_which_images_are_right(kind, evaluate):
    case = random_case(4, kind, masked=False)
    naive, result = NaiveEvaluator(case, "closed", 2), evaluate(case, world="closed", topk=2)
    bias = result.bias["exact"]
    right = np.where(result.seen, bias < result.breakpoints, bias > result.breakpoints)
    assert (right == naive.right(case["scores"].astype(float), naive.candidates, bias)).all()
    sweep_dtype = np.float64 if kind == "coarser_than_the_offset" else f32
    for mode, dtype in (("standard", sweep_dtype), ("exact", np.float64)):
        biases = [dtype(result.bias[mode])]
        at_bias = naive.summary(case["scores"].astype(dtype), naive.candidates, biases, np.mean)
        assert at_bias["H"] == pytest.approx(result.metrics[mode]["H"], abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("strict", [0.4, 0.6, 0.7])
@pytest.mark.parametrize("topk", [1, 2])
def test_infeasible_pairs_never_hide_a_feasible_competitor(strict, topk, tile_sizes, evaluate):
    """The low threshold keeps columns in the lists that must not count under the high one."""
    case = random_case(5, "smooth", masked=True, attrs=61, objs=83, images=300)
    case["scores"] -= 3 * case["feasibility"]
    result = evaluate(case, world="open", topk=topk, thresholds={"standard": -10, "exact": strict})
    naive = NaiveEvaluator(case, "open", topk)
    feasible = naive.seen | (case["feasibility"] >= f32(strict))
    for row in np.flatnonzero(result.seen & np.isfinite(result.breakpoints)):
        scores = case["scores"][row].astype(np.float64)
        margins = scores[naive.truth[row]] - np.sort(scores[feasible & ~naive.seen])[-topk:]
        assert result.breakpoints[row] in margins
    assert np.isfinite(result.breakpoints[result.seen]).any()

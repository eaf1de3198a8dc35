"""Neither the level nor the scale of the scores decides a figure, and logits give the field's."""

from itertools import product

import numpy as np
import pytest
from naive_evaluator import NaiveEvaluator

SEEDS = range(4)


def logits(seed, images=80):
    """A fair model's logits around 20, on a grid that float32 holds exactly under a shift."""
    rng = np.random.default_rng(seed)
    pairs = np.array(list(product(range(5), range(6))))
    train, listed, _ = np.split(rng.permutation(len(pairs)), [10, 20])
    truth = rng.choice(np.concatenate([train, listed]), images)
    scores = rng.normal(20, 1.5, (images, len(pairs))) + 3 * np.eye(len(pairs))[truth]
    feasibility = rng.uniform(0.1, 0.7, len(pairs))
    feasibility[listed] += 0.3
    feasibility[train] = 0
    return {
        "pairs": pairs,
        "train_pairs": pairs[train],
        "eval_pairs": pairs[listed],
        "labels": pairs[truth],
        "scores": (np.round(scores * 1024) / 1024).astype(np.float32),
        "feasibility": feasibility.astype(np.float32),
    }


@pytest.fixture(params=["closed", "searched", 0.5, 0, -10])
def figures(request, evaluate):
    """Evaluate other scores for a case: in the closed world, or the open one at some threshold."""

    def run(case, scores, topk):
        case = case | {"scores": scores.astype(np.float32)}
        if request.param == "closed":
            del case["feasibility"]
            return evaluate(case, world="closed", topk=topk)
        if request.param != "searched":
            case["threshold"] = request.param
        return evaluate(case, world="open", topk=topk)

    return run


@pytest.mark.parametrize("seed", SEEDS)
def test_a_shift_moves_no_figure(seed, figures):
    case, topk = logits(seed), 1 + seed % 2
    expected = figures(case, case["scores"], topk)
    for shift in (-4096, -40, -20, 100, 990, 4096):
        found = figures(case, case["scores"] + shift, topk)
        assert (found.metrics, found.thresholds) == (expected.metrics, expected.thresholds)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_scale_moves_no_threshold_and_no_figure_by_over_half_a_point(seed, figures):
    case, topk = logits(seed), 1 + seed % 2
    expected = figures(case, case["scores"], topk)
    for factor in [*2.0 ** np.arange(-20 + seed, 21, len(SEEDS)), 0.01, 37.3]:
        found = figures(case, case["scores"] * factor, topk)
        assert found.thresholds == expected.thresholds
        for mode, metrics in expected.metrics.items():
            assert found.metrics[mode] == pytest.approx(metrics, abs=0.005)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("factor", "images"), [(1, 80), (1, 3000), (0.01, 3000)])
def test_logits_and_cosines_give_the_fields_figures(seed, factor, images, evaluate):
    case = logits(seed, images) | {"threshold": 0.5}
    case["scores"] *= np.float32(factor)
    expected = NaiveEvaluator(case, "open", 1).field(0.5)
    found = evaluate(case, world="open").metrics["standard"]
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-12)


def test_scores_in_tenths_keep_the_ties_that_float32_blurs(evaluate):
    case = logits(0, 500) | {"threshold": 0.5}
    case["scores"] = (case["scores"] / 3).round(1)
    expected = NaiveEvaluator(case, "open", 1).field(0.5)
    found = evaluate(case, world="open").metrics["standard"]
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-12)

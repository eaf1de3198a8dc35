"""Generated splits, scores and block shapes, on which the evaluator must equal the naive one."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from naive_evaluator import NaiveEvaluator, shrink_tiles

MODES = ("standard", "exact")
# These values make ties, and differences near the reference's constants 1e-4 and 1e3.
AWKWARD = [0.0, -0.0, 1.0, -1.0, 0.5, 1e-4, 1.00002, 1.0001, 999.0, -1000.0, 4096.0005]
SCORES = st.sampled_from(AWKWARD) | st.integers(-4000, 4000).map(lambda n: n / 1000)
FEASIBILITY = st.integers(-4, 10).map(lambda n: n / 10)
BLOCKS = st.tuples(st.integers(1, 8), st.integers(2, 30))


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, database=None, deadline=None)


@pytest.fixture(scope="module", autouse=True)
def _small_tiles():
    with pytest.MonkeyPatch.context() as monkeypatch:
        shrink_tiles(monkeypatch)
        yield


@st.composite
def cases(draw, *, masked):
    """Draw the arrays of a score file, and a top-k that it allows."""
    grid = list(product(range(draw(st.integers(2, 4))), range(draw(st.integers(2, 6)))))
    pairs = np.array(draw(st.permutations(grid)))
    order = draw(st.permutations(range(len(pairs))))
    num_seen = draw(st.integers(1, len(pairs) - 1))
    seen, unseen = order[:num_seen], order[num_seen:]
    true_columns = draw(st.lists(st.sampled_from(seen), min_size=1, max_size=4))
    true_columns += draw(st.lists(st.sampled_from(unseen), min_size=1, max_size=4))
    scores = draw(arrays(np.float64, (len(true_columns), len(pairs)), elements=SCORES))
    scores[np.arange(len(scores)), true_columns] += draw(st.sampled_from([2, 0.5, 0]))
    case = {
        "pairs": pairs,
        "train_pairs": pairs[seen],
        "eval_pairs": pairs[unseen[: draw(st.integers(1, len(unseen)))]],
        "labels": pairs[true_columns],
        "scores": scores.astype(np.float32),
    }
    if masked:
        values = arrays(np.float64, len(pairs), elements=FEASIBILITY, fill=st.nothing())
        case["feasibility"] = draw(values).astype(np.float32)
        case["feasibility"][seen] = 0
    return case, draw(st.integers(1, min(num_seen, 3)))


@seeded(60)
@given(cases(masked=False), st.sampled_from(["closed", "open"]), BLOCKS)
def test_any_unmasked_case_matches(evaluate, drawn, world, block):
    case, topk = drawn
    NaiveEvaluator(case, world, topk).check(evaluate(case, block, world=world, topk=topk))


@seeded(60)
@given(cases(masked=True), st.fixed_dictionaries(dict.fromkeys(MODES, FEASIBILITY)), BLOCKS)
def test_any_given_thresholds_match(evaluate, drawn, thresholds, block):
    case, topk = drawn
    result = evaluate(case, block, world="open", topk=topk, thresholds=thresholds)
    NaiveEvaluator(case, "open", topk).check(result, thresholds)


@seeded(15)
@given(cases(masked=True), BLOCKS)
def test_one_pass_finds_the_thresholds_that_fifty_evaluations_find(evaluate, drawn, block):
    case, topk = drawn
    naive = NaiveEvaluator(case, "open", topk)
    thresholds = {mode: naive.search(mode) for mode in MODES}
    naive.check(evaluate(case, block, world="open", topk=topk), thresholds)


@seeded(30)
@given(cases(masked=False), st.lists(st.booleans(), min_size=8, max_size=8))
def test_any_division_of_the_images_merges_to_the_naive_result(make_evaluator, drawn, owners):
    case, topk = drawn
    evaluators = [make_evaluator(case, world="open", topk=topk) for _ in range(2)]
    for row, scores in enumerate(torch.tensor(case["scores"])):
        evaluators[owners[row]].update(scores[None], row, 0)
    evaluators[0].merge(evaluators[1].part())
    NaiveEvaluator(case, "open", topk).check(evaluators[0].finish())


@seeded(40)
@given(cases(masked=False), st.sampled_from(["closed", "open"]), BLOCKS, st.integers(0, 99))
def test_scores_of_minus_infinity_never_win(evaluate, drawn, world, block, seed):
    case, topk = drawn
    naive = NaiveEvaluator(case, world, topk)
    masked = np.random.default_rng(seed).random(case["scores"].shape) < 0.4
    masked[:, np.flatnonzero(naive.seen)[:topk]] = False  # each image needs k seen scores
    case["scores"][masked] = -np.inf
    naive.check(evaluate(case, block, world=world, topk=topk, allow_neg_inf=True))


@seeded(40)
@given(cases(masked=True), FEASIBILITY, BLOCKS, st.sampled_from([0, 0.5, -1, 2, -3000, 3000]))
def test_predictions_are_the_argmax_of_the_biased_feasible_scores(
    evaluate, drawn, threshold, block, bias
):
    case, topk = drawn
    seen = NaiveEvaluator(case, "open", topk).seen
    feasible = seen | (case["feasibility"] >= np.float32(threshold))
    biased = np.where(feasible, case["scores"].astype(np.float64) + bias * ~seen, -np.inf)
    result = evaluate(case | {"threshold": threshold}, block, world="open", topk=topk)
    assert result.predictions(bias).tolist() == case["pairs"][biased.argmax(axis=1)].tolist()

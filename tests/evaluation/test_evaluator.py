"""Cases worked by hand, and the refusals."""

import numpy as np
import pytest
import torch

from czsl_bench.errors import ConfigError, DataError, ScoreError

INF = float("inf")


def test_exact_mode_by_hand(tiny, evaluate):
    result = evaluate(tiny, world="closed")
    assert result.seen.tolist() == [True, True, False, False, False]
    assert result.breakpoints.tolist() == [2, 0.5, 1, -1, INF]
    seen, unseen = result.curves["exact"]
    assert seen.tolist() == [1, 1, 0.5, 0.5, 0]
    assert unseen.tolist() == [0, 1 / 3, 1 / 3, 2 / 3, 2 / 3]
    assert result.metrics["exact"] == pytest.approx({"S": 1, "U": 2 / 3, "H": 4 / 7, "AUC": 0.5})
    assert result.bias["exact"] == 1.5
    assert result.thresholds is None


def test_standard_mode_by_hand(tiny, evaluate):
    """The biases are just under −1, just under 1, and 1000."""
    result = evaluate(tiny, world="closed")
    seen, unseen = result.curves["standard"]
    assert seen.tolist() == [1, 0.5, 0]
    assert unseen.tolist() == pytest.approx([0, 1 / 3, 2 / 3])
    expected = {"S": 1, "U": 2 / 3, "H": 0.4, "AUC": 1 / 3, "attr_acc": 0.8, "obj_acc": 0.6}
    assert result.metrics["standard"] == pytest.approx(expected)
    assert result.bias["standard"] == pytest.approx(0.9999)
    assert {type(v) for mode in result.metrics.values() for v in mode.values()} == {float}


def test_ties_go_to_the_lower_column(tiny, evaluate):
    result = evaluate(tiny | {"scores": np.zeros((5, 4), np.float32)}, world="closed")
    assert result.breakpoints.tolist() == [0, -INF, 0, INF, INF]
    assert result.metrics["exact"]["AUC"] == pytest.approx(0.5 * 0.5 / 3)


@pytest.mark.parametrize("shift", [0, -10])
def test_an_infeasible_pair_is_no_candidate_and_its_images_are_wrong(tiny, evaluate, shift):
    mask = {"feasibility": np.array([0, 0.1, 0.9, 0], np.float32), "threshold": 0.5}
    result = evaluate(tiny | mask | {"scores": tiny["scores"] + shift}, world="open")
    assert result.breakpoints.tolist() == [3, 0.5, INF, -1, -1]
    expected = {"S": 1, "U": 2 / 3, "H": 0, "AUC": 1 / 3, "attr_acc": 1, "obj_acc": 0.8}
    assert result.metrics["standard"] == pytest.approx(expected)
    assert result.masked_images == {"standard": 1 / 3, "exact": 1 / 3}


@pytest.mark.parametrize("threshold", [0, -10])
def test_a_threshold_that_masks_nothing_gives_the_unmasked_figures(tiny, evaluate, threshold):
    mask = {"feasibility": np.array([0, 0.1, 0.9, 0], np.float32), "threshold": threshold}
    masked, unmasked = evaluate(tiny | mask, world="open"), evaluate(tiny, world="open")
    assert masked.metrics == unmasked.metrics
    assert masked.masked_images == {"standard": 0, "exact": 0}
    assert unmasked.masked_images is None


def test_predictions_by_hand(tiny, evaluate):
    result = evaluate(tiny, world="closed")
    assert result.predictions(-5).tolist() == [[0, 0], [1, 1], [0, 0], [0, 0], [1, 1]]
    assert result.predictions(0.75).tolist() == [[0, 0], [1, 0], [0, 0], [1, 0], [0, 1]]
    assert result.predictions(0.5)[1].tolist() == [1, 0]  # a tie, which the lower column wins
    assert result.predictions(2)[0].tolist() == [0, 0]


def test_float64_blocks_that_float32_spoils_are_refused_after_a_merge_too(tiny, make_evaluator):
    scores = torch.tensor(tiny["scores"], dtype=torch.float64) * 1e-60
    first, second = (make_evaluator(tiny, world="closed") for _ in range(2))
    first.update(scores[:2], 0, 0)
    second.update(scores[2:], 2, 0)
    first.merge(second.part())
    with pytest.raises(ScoreError, match=r"underflow in float32.* exact H from 57\.14 to 0\.00"):
        first.finish()


def test_a_search_with_no_area_anywhere_falls_back_to_minus_ten(tiny, evaluate):
    tiny["scores"][[0, 1], [0, 3]] = -9
    case = tiny | {"feasibility": np.array([0, 0.1, 0.9, 0], np.float32)}
    assert evaluate(case, world="open").thresholds == {"standard": -10, "exact": -10}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_any_float_block_is_taken_and_left_unchanged(tiny, make_evaluator, dtype):
    scores = torch.tensor(tiny["scores"], dtype=dtype).T.contiguous().T.requires_grad_()
    evaluator = make_evaluator(tiny, world="closed")
    evaluator.update(scores[:0], 0, 0)
    evaluator.update(scores, 0, 0)
    assert evaluator.finish().metrics["exact"]["AUC"] == 0.5
    assert evaluator.finish().metrics["exact"]["AUC"] == 0.5
    assert scores.tolist() == tiny["scores"].tolist()


def test_column_ranges_may_differ_from_row_to_row(tiny, make_evaluator):
    evaluator, scores = make_evaluator(tiny, world="closed"), torch.tensor(tiny["scores"])
    for row in range(5):
        evaluator.update(scores[row : row + 1, row:], row, row)
        evaluator.update(scores[row : row + 1, :row], row, 0)
    assert evaluator.finish().breakpoints.tolist() == [2, 0.5, 1, -1, INF]


def test_finite_scores_whose_sum_overflows_are_taken(tiny, evaluate):
    result = evaluate(tiny | {"scores": tiny["scores"] * np.float32(1e38)}, world="closed")
    assert result.metrics["exact"]["AUC"] == 0.5
    assert np.isfinite(list(result.bias.values())).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": [[0, 0], [1, 1]]}, "no unseen images"),
        ({"labels": [[0, 1]]}, "no seen images"),
        ({"labels": np.zeros((0, 2), int)}, "`labels` is empty"),
        ({"labels": [0, 1]}, r"shape \(2,\)"),
        ({"labels": [[0.0, 0.5]]}, "Give integers"),
        ({"labels": [[0, 0], [0, -1]]}, "counting from 0"),
        ({"labels": [[0, 0], [0, 2]]}, r"Row 1 of `labels`, the pair \(0, 2\), has no column"),
        ({"train_pairs": [[0, 0], [2, 0]]}, "`train_pairs`.*no column"),
        ({"eval_pairs": [[2, 0]]}, "`eval_pairs`.*no column"),
        ({"pairs": [[0, 0], [0, 1], [1, 0], [1, 1], [0, 1]]}, "Columns 1 and 4"),
        ({"feasibility": [0, 0.5, 0]}, "4 columns"),
        ({"feasibility": [0, np.nan, 0.5, 0]}, "nan at column 1"),
        ({"feasibility": [0, 0.5, 0.5, 1]}, "column 3, a training pair"),
    ],
)
def test_a_degenerate_split_is_refused_before_any_score(tiny, make_evaluator, change, message):
    with pytest.raises(DataError, match=message):
        make_evaluator(tiny | change, world="open")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"world": "half"}, "Unknown world"),
        ({"topk": 0}, "1 or more"),
        ({"topk": 1.5}, "whole number"),
        ({"topk": 3}, "only 2 seen pairs"),
        ({"topk": 5000}, "topk=5000 is not allowed. Set it to 100 or less"),
        ({"world": "closed", "feasibility": torch.zeros(4)}, "open world only"),
        ({"thresholds": {"standard": 0, "exact": 0}}, "without feasibility"),
        ({"feasibility": torch.zeros(4), "thresholds": {"exact": 0}}, "one for 'exact'"),
        ({"feasibility": torch.zeros(4), "thresholds": {"standard": INF, "exact": 0}}, "finite"),
    ],
)
def test_bad_options_are_refused(tiny, make_evaluator, options, message):
    with pytest.raises(ConfigError, match=message):
        make_evaluator(tiny, **{"world": "open"} | options)


@pytest.mark.parametrize("value", [np.nan, INF, -INF, 1e39])
def test_a_non_finite_score_is_refused_by_its_place(tiny, evaluate, value):
    scores = tiny["scores"].astype(np.float64)
    scores[3, 2] = value
    with pytest.raises(ScoreError, match="image 3 at column 2"):
        evaluate(tiny | {"scores": scores}, (2, 2), world="closed")


@pytest.mark.parametrize("block", [((6, 4), 0, 0), ((2, 2), 0, 3), ((1, 1), -1, 0), ((4,), 0, 0)])
def test_a_block_outside_the_matrix_is_refused(tiny, make_evaluator, block):
    shape, row, column = block
    with pytest.raises(ScoreError, match="does not fit"):
        make_evaluator(tiny, world="closed").update(torch.zeros(shape), row, column)


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([], "image 0 at column 0 was never given"),
        ([(5, 2, 0, 0), (4, 2, 0, 2)], "image 4 at column 2 was never given"),
        ([(5, 4, 0, 0), (1, 1, 2, 3)], "image 2 at column 3 was given more than once"),
        ([(5, 2, 0, 0), (5, 2, 0, 1)], "image 0 at column 1 was given more than once"),
    ],
)
def test_every_cell_must_come_exactly_once(tiny, make_evaluator, blocks, message):
    evaluator = make_evaluator(tiny, world="closed")
    for height, width, row, column in blocks:
        evaluator.update(torch.zeros(height, width), row, column)
    with pytest.raises(ScoreError, match=message):
        evaluator.finish()


def test_evaluators_that_share_out_the_images_merge_exactly(tiny, make_evaluator, evaluate):
    def given(*rows):
        evaluator = make_evaluator(tiny, world="closed")
        for row in rows:
            evaluator.update(torch.tensor(tiny["scores"][row : row + 1]), row, 0)
        return evaluator

    merged = given(0, 3)
    merged.merge(given(1, 2).part())
    merged.merge(given().part())
    with pytest.raises(ScoreError, match="image 4 at column 0 was never given"):
        merged.finish()
    with pytest.raises(ScoreError, match="Image 2 was given to two"):
        merged.merge(given(2, 4).part())
    merged.merge(given(4).part())
    assert merged.finish().metrics == evaluate(tiny, world="closed").metrics

import numpy as np
import pytest
import torch

from czsl_bench.evaluation import Evaluator

PAIR_LISTS = ("pairs", "train_pairs", "eval_pairs", "labels")


@pytest.fixture(scope="session")
def make_evaluator():
    """Build an evaluator from the arrays of a score file."""

    def make(case, **options):
        if "feasibility" in case:
            options["feasibility"] = torch.tensor(case["feasibility"])
        if "threshold" in case:
            options["thresholds"] = dict.fromkeys(("standard", "exact"), float(case["threshold"]))
        return Evaluator(*(torch.tensor(case[name]) for name in PAIR_LISTS), **options)

    return make


@pytest.fixture(scope="session")
def evaluate(make_evaluator):
    """Evaluate the arrays of a score file, in shuffled blocks of at most the given shape."""

    def run(case, block=None, device="cpu", **options):
        evaluator = make_evaluator(case, **options)
        scores = torch.tensor(case["scores"], device=device)
        height, width = block or scores.shape
        corners = [
            (row, column)
            for row in range(0, scores.shape[0], height)
            for column in range(0, scores.shape[1], width)
        ]
        for row, column in np.random.default_rng(height).permutation(corners).tolist():
            evaluator.update(scores[row : row + height, column : column + width], row, column)
        return evaluator.finish()

    return run


@pytest.fixture
def tiny():
    """Five images and four pairs, of which the first and the last are seen.

    Image 0 is right below bias 2 and image 1 below 0.5; image 2 is right above 1 and image 3
    above −1; image 4 always loses to the other unseen pair.
    """
    return {
        "attrs": np.array(["dry", "wet"]),
        "objs": np.array(["cat", "dog"]),
        "pairs": np.array([[0, 0], [0, 1], [1, 0], [1, 1]]),
        "train_pairs": np.array([[0, 0], [1, 1]]),
        "eval_pairs": np.array([[0, 0], [0, 1], [1, 0], [1, 1]]),
        "labels": np.array([[0, 0], [1, 1], [0, 1], [1, 0], [1, 0]]),
        "scores": np.array(
            [[3, 1, 0, 0], [0, 0, 1.5, 2], [3, 2, 1, 0], [1, 0, 2, 0], [0, 3, 2, 1]], np.float32
        ),
    }

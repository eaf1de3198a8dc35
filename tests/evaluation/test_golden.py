"""Parity with the reference evaluator. golden/README.md says how the cases were made."""

import json
from pathlib import Path

import numpy as np
import pytest
from naive_evaluator import NaiveEvaluator

from czsl_bench.evaluation import score_file

CASES = Path(__file__).with_name("golden")
SLIPS = (9, 12, 13, 14, 15, 16)  # here `standard` departs from the reference


@pytest.fixture(params=range(1, 17))
def golden(request):
    (path,) = CASES.glob(f"{request.param:02}_*.npz")
    about = json.loads(path.with_suffix(".json").read_text())
    if request.param in SLIPS:
        with np.load(path) as file:
            case = dict(file)
        naive, threshold = (
            NaiveEvaluator(case, about["world"], about["topk"]),
            case.get("threshold"),
        )
        reference, sound = about["expected"]["standard"], naive.standard(threshold)
        assert naive.field(threshold)["AUC"] == pytest.approx(reference["AUC"], abs=1e-6)
        assert sound["AUC"] > reference["AUC"] + 0.005
        about["expected"]["standard"] = sound
    expected = {mode: pytest.approx(values, abs=1e-6) for mode, values in about["expected"].items()}
    return path, {"world": about["world"], "topk": about["topk"]}, expected


@pytest.mark.parametrize("block", [None, (7, 1000), (1000, 1), (37, 13)], ids=str)
def test_golden_case_holds_in_any_blocks(golden, block, evaluate):
    path, options, expected = golden
    with np.load(path) as case:
        assert evaluate(dict(case), block, **options).metrics == expected


def test_golden_case_holds_when_streamed_from_disk(golden):
    path, options, expected = golden
    assert score_file(path, **options).metrics == expected

"""Evaluates a test file of scores, with the thresholds that a validation file chooses."""

import logging
from pathlib import Path

from torch import Tensor

from czsl_bench.config import MODES
from czsl_bench.errors import DataError
from czsl_bench.evaluation.columns import check_options
from czsl_bench.evaluation.npz import ScoreFile
from czsl_bench.evaluation.results import Evaluation

log = logging.getLogger("czsl_bench")


def score_file(
    path: str | Path,
    world: str | None = None,
    topk: int | None = None,
    val: str | Path | None = None,
) -> Evaluation:
    """Evaluate a .npz score file. By default the world is open only if it has `feasibility`.

    `val` is the validation split's file, on which the open world's thresholds are then searched.
    """
    topk = 1 if topk is None else topk
    check_options("closed" if world is None else world, topk)
    test_file = ScoreFile(path)
    val_file = None if val is None else ScoreFile(val)
    world = world or test_file.default_world()
    feasibility = test_file.feasibility() if world == "open" else None
    test, _ = evaluate_files(test_file, val_file, world, topk, feasibility, allow_masked=True)
    return test


def evaluate_files(
    test_file: ScoreFile,
    val_file: ScoreFile | None,
    world: str,
    topk: int,
    feasibility: Tensor | None,
    *,
    allow_masked: bool,
) -> tuple[Evaluation, Evaluation | None]:
    """Return the evaluations of test and of validation. `feasibility` follows the test columns."""
    val, thresholds = None, None
    if val_file:
        _require_same_task(test_file, val_file, masked=feasibility is not None)
        val = val_file.evaluate(world, topk, feasibility, None, allow_masked)
        thresholds = val.thresholds
        if thresholds:
            log.info(
                "Validation chose the threshold %.6g for `standard` and %.6g for `exact`.",
                thresholds["standard"],
                thresholds["exact"],
            )
    elif feasibility is not None:
        thresholds = dict.fromkeys(MODES, test_file.threshold())
    test = test_file.evaluate(world, topk, feasibility, thresholds, allow_masked)
    return test, val


def _require_same_task(test_file: ScoreFile, val_file: ScoreFile, *, masked: bool) -> None:
    both = f"{val_file.path} and {test_file.path}"
    if differing := set(val_file.named("train_pairs")) ^ set(test_file.named("train_pairs")):
        raise DataError(
            f"{both} differ in `train_pairs`, first at {' '.join(min(differing))!r}. "
            "Give two files of one model and dataset."
        )
    if masked and val_file.named("pairs") != test_file.named("pairs"):
        raise DataError(
            f"{both} differ in `pairs`, so one feasibility can't mask both. "
            "Save the same columns in the same order."
        )
    if val_file.checksums == test_file.checksums:
        raise DataError(
            f"{both} are the same, and a choice made on test would inflate the result. "
            "Give the validation split's scores with --val."
        )

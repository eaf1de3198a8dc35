"""The evaluator takes scores block by block, and returns the metrics of both modes."""

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from czsl_bench.errors import ConfigError, ScoreError
from czsl_bench.evaluation.columns import match_columns
from czsl_bench.evaluation.coverage import BlockCoverage
from czsl_bench.evaluation.masks import build_masks
from czsl_bench.evaluation.results import Evaluation, summarise
from czsl_bench.evaluation.running_topk import RunningTopK


@dataclass(frozen=True)
class Part:
    """What an evaluator has kept of the images that it was given."""

    rows: np.ndarray
    true_scores: np.ndarray
    topk_lists: np.ndarray
    coverage: BlockCoverage


class Evaluator:
    """Evaluates one split in one world, without ever holding the images × pairs matrix.

    `pairs` [P, 2] names the score columns and `labels` [N, 2] the rows, as (attr, obj).
    With `feasibility` [P], each mode applies its entry of `thresholds`. With no thresholds it
    searches for the best ones on this split, which must then be the validation split.
    """

    def __init__(
        self,
        pairs: Tensor,
        train_pairs: Tensor,
        eval_pairs: Tensor,
        labels: Tensor,
        *,
        world: str,
        topk: int = 1,
        feasibility: Tensor | None = None,
        thresholds: Mapping[str, float] | None = None,
    ) -> None:
        self._split = match_columns(pairs, train_pairs, eval_pairs, labels, world, topk)
        if world == "closed" and feasibility is not None:
            raise ConfigError("Feasibility masks the open world only. Leave it out of the closed.")
        self._masks = build_masks(self._split, feasibility, thresholds)
        self._running = RunningTopK(self._split, self._masks)
        self._coverage = BlockCoverage(len(labels), len(pairs))
        self._given = np.zeros(len(labels), bool)

    def update(self, scores: Tensor, row: int, column: int) -> None:
        """Take a [B, C] block whose top-left corner is at (row, column), in any order."""
        self._coverage.check_fits(tuple(scores.shape), row, column)
        if scores.numel() == 0:
            return
        scores = scores.detach().float()
        # A sum is the cheapest look at every score. It can also overflow, so look again.
        if not math.isfinite(scores.sum()) and not scores.isfinite().all():
            i, j = divmod(int(scores.isfinite().flatten().byte().argmin()), scores.shape[1])
            raise ScoreError(
                f"The score of image {row + i} at column {column + j} is {float(scores[i, j])} in "
                "float32. Scores must be finite: check the model for overflow or divergence, "
                "and give them before any mask."
            )
        self._running.update(scores, row, column)
        self._coverage.add(row, column, *scores.shape)
        self._given[row : row + len(scores)] = True

    def part(self) -> Part:
        """Return what another evaluator, made with the same arguments, needs to `merge`."""
        rows = np.flatnonzero(self._given)
        return Part(
            rows=rows,
            true_scores=self._running.true_scores[rows],
            topk_lists=self._running.lists[rows],
            coverage=deepcopy(self._coverage),
        )

    def merge(self, part: Part) -> None:
        """Add the images of another evaluator's `part`. This one must not have been given them."""
        if (shared := part.rows[self._given[part.rows]]).size:
            raise ScoreError(
                f"Image {shared[0]} was given to two evaluators. Give each image to one."
            )
        self._running.true_scores[part.rows] = part.true_scores
        self._running.lists[part.rows] = part.topk_lists
        self._coverage.merge(part.coverage)
        self._given[part.rows] = True

    @np.errstate(over="ignore", invalid="ignore")  # float32 sums overflow as the reference's do
    def finish(self) -> Evaluation:
        """Return the metrics, once every score has been given exactly once."""
        self._coverage.check_complete()
        return summarise(self._split, self._masks, self._running)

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
from czsl_bench.evaluation.float64 import Float64Check
from czsl_bench.evaluation.masks import SEEN, build_masks
from czsl_bench.evaluation.packing import unpack_scores
from czsl_bench.evaluation.results import Evaluation, summarise
from czsl_bench.evaluation.running_topk import RunningTopK


@dataclass(frozen=True)
class Part:
    """What an evaluator has kept of the images that it was given."""

    rows: np.ndarray
    true_scores: np.ndarray
    topk_lists: np.ndarray
    float64_scores: np.ndarray
    coverage: BlockCoverage


class Evaluator:
    """Evaluates one split in one world, without ever holding the images × pairs matrix.

    `pairs` [P, 2] names the score columns and `labels` [N, 2] the rows, as (attr, obj).
    With `feasibility` [P], each mode applies its entry of `thresholds`. With no thresholds it
    searches for the best ones on this split, which must then be the validation split.
    With `allow_neg_inf` and no `feasibility`, a score of −inf removes that pair for that image.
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
        allow_neg_inf: bool = False,
    ) -> None:
        self.split = match_columns(pairs, train_pairs, eval_pairs, labels, world, topk)
        if world == "closed" and feasibility is not None:
            raise ConfigError("Feasibility masks the open world only. Leave it out of the closed.")
        self._masks = build_masks(self.split, feasibility, thresholds)
        self._running = RunningTopK(self.split, self._masks)
        self._float64 = Float64Check(self.split, self._masks)
        self._allow_neg_inf = allow_neg_inf and feasibility is None
        self._coverage = BlockCoverage(len(labels), len(pairs))
        self._given = np.zeros(len(labels), bool)

    def update(self, scores: Tensor, row: int, column: int) -> None:
        """Take a [B, C] block whose top-left corner is at (row, column), in any order."""
        self._coverage.check_fits(tuple(scores.shape), row, column)
        if scores.numel() == 0:
            return
        rounded = scores.detach().float()
        # A sum is the cheapest test for NaN and infinity, but finite scores can overflow it too.
        if not math.isfinite(rounded.sum()):
            self._require_finite(rounded, row, column)
        self._running.update(rounded, row, column)
        self._float64.update(scores.detach(), row, column)
        self._coverage.add(row, column, *scores.shape)
        self._given[row : row + len(scores)] = True

    def _require_finite(self, scores: Tensor, row: int, column: int) -> None:
        allowed = scores.isfinite()
        if self._allow_neg_inf:
            allowed |= scores.isneginf()
        if not allowed.all():
            i, j = divmod(int(allowed.flatten().byte().argmin()), scores.shape[1])
            raise ScoreError(
                f"The score of image {row + i} at column {column + j} is {float(scores[i, j])} in "
                "float32. Scores must be finite: check the model for overflow or divergence, "
                "and give them before any mask."
            )

    def part(self) -> Part:
        """Return what another evaluator, made with the same arguments, needs to `merge`."""
        rows = np.flatnonzero(self._given)
        return Part(
            rows=rows,
            true_scores=self._running.true_scores[rows],
            topk_lists=self._running.lists[rows],
            float64_scores=self._float64.scores[rows],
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
        self._float64.scores[part.rows] = part.float64_scores
        self._coverage.merge(part.coverage)
        self._given[part.rows] = True

    @np.errstate(invalid="ignore")  # the margin between two scores of −inf is NaN, and is not used
    def finish(self) -> Evaluation:
        """Return the metrics, once every score has been given exactly once."""
        self._coverage.check_complete()
        self._require_k_seen_scores()
        self._float64.require_same_metrics()
        return summarise(self.split, self._masks, self._running)

    def _require_k_seen_scores(self) -> None:
        """With fewer, an unseen image would be right at every bias, which the AUC can't measure."""
        others = unpack_scores(self._running.lists[:, :, SEEN])
        counts = np.isfinite(others).sum(axis=(1, 2))
        counts += self.split.seen_images & np.isfinite(self._running.true_scores)
        if (short := np.flatnonzero(counts < self.split.topk)).size:
            raise ScoreError(
                f"Image {short[0]} scores -inf in float32 for all but {counts[short[0]]} of the "
                f"seen pairs, and top-{self.split.topk} needs {self.split.topk}. That may be an "
                "overflow and not a mask. Give the scores before any mask."
            )

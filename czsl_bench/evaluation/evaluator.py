"""Scores go in block by block, and the metrics of both modes come out."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from czsl_bench.config import MODES
from czsl_bench.errors import ConfigError, ScoreError
from czsl_bench.evaluation import curves
from czsl_bench.evaluation.contests import Contest, Contests
from czsl_bench.evaluation.masks import SEEN, build_masks
from czsl_bench.evaluation.protocol import build_protocol
from czsl_bench.evaluation.shortlists import Shortlists


@dataclass(frozen=True)
class Evaluation:
    """The result for one split in one world. Each dict is keyed by mode; metrics are fractions."""

    metrics: dict[str, dict[str, float]]
    thresholds: dict[str, float] | None
    curves: dict[str, tuple[np.ndarray, np.ndarray]]  # seen and unseen accuracy as the bias grows
    bias: dict[str, float]  # a bias that gives the best H
    breakpoints: np.ndarray  # [N]; in `exact`, a seen image is right below, an unseen one above
    seen: np.ndarray  # [N]; whether the image's pair is a training pair


@dataclass(frozen=True)
class Part:
    """What an evaluator has kept of the images that it was given."""

    rows: np.ndarray
    true_scores: np.ndarray
    entries: np.ndarray
    coverage: "_Coverage"


class Evaluator:
    """Evaluates one split in one world, without ever holding the images × pairs matrix.

    `pairs` [P, 2] names the score columns and `labels` [N, 2] the rows, as (attr, obj).
    With `feasibility` [P], each mode applies its entry of `thresholds`. With no thresholds it
    searches for the best on this very split, which must then be the validation split.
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
        self._protocol = build_protocol(pairs, train_pairs, eval_pairs, labels, world, topk)
        if world == "closed" and feasibility is not None:
            raise ConfigError("Feasibility masks the open world only. Leave it out of the closed.")
        self._masks = build_masks(self._protocol, feasibility, thresholds)
        self._shortlists = Shortlists(self._protocol, self._masks)
        self._coverage = _Coverage(len(labels), len(pairs))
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
        self._shortlists.add(scores, row, column)
        self._coverage.add(row, column, *scores.shape)
        self._given[row : row + len(scores)] = True

    def part(self) -> Part:
        """Return what another evaluator, made with the same arguments, needs to `merge`."""
        rows, lists = np.flatnonzero(self._given), self._shortlists
        return Part(rows, lists.true_scores[rows], lists.entries[rows], deepcopy(self._coverage))

    def merge(self, part: Part) -> None:
        """Take over images that were scored elsewhere, and not at all here."""
        if (shared := part.rows[self._given[part.rows]]).size:
            raise ScoreError(
                f"Image {shared[0]} was given to two evaluators. Give each image to one."
            )
        self._shortlists.true_scores[part.rows] = part.true_scores
        self._shortlists.entries[part.rows] = part.entries
        self._coverage.merge(part.coverage)
        self._given[part.rows] = True

    @np.errstate(over="ignore", invalid="ignore")  # float32 sums overflow as the reference's do
    def finish(self) -> Evaluation:
        """Return the metrics, once every score has been given exactly once."""
        self._coverage.check_complete()
        protocol, masks = self._protocol, self._masks
        is_seen = protocol.seen_images
        seen = Contests(protocol, masks, self._shortlists, is_seen)
        unseen = Contests(protocol, masks, self._shortlists, ~is_seen)
        unseen_columns = protocol.candidate_mask & (masks.groups != SEEN)

        def standard_contests(mask: int) -> tuple[Contest, Contest]:
            infeasible = np.flatnonzero(unseen_columns & (masks.groups <= mask))
            return seen.standard(mask, infeasible), unseen.standard(mask, infeasible)

        def breakpoints(mask: int) -> tuple[np.ndarray, np.ndarray]:
            return (
                curves.breakpoints(seen.exact(mask), is_seen=True),
                curves.breakpoints(unseen.exact(mask), is_seen=False),
            )

        curve_at: dict[str, Callable[[int], curves.Curve]] = {
            "standard": lambda mask: curves.standard_curve(*standard_contests(mask)),
            "exact": lambda mask: curves.exact_curve(*breakpoints(mask)),
        }
        thresholds = None
        if masks.trials:
            thresholds = {mode: self._choose(masks.trials[mode], curve_at[mode]) for mode in MODES}
        chosen = {mode: masks.index(thresholds[mode]) if thresholds else 0 for mode in MODES}
        found = {mode: curve_at[mode](chosen[mode]) for mode in MODES}

        metrics = {mode: curve.metrics() for mode, curve in found.items()}
        contests = standard_contests(chosen["standard"])
        metrics["standard"] |= curves.primitive_accuracies(contests, protocol.pairs)
        per_image = np.empty(len(is_seen))
        per_image[is_seen], per_image[~is_seen] = breakpoints(chosen["exact"])
        return Evaluation(
            metrics=metrics,
            thresholds=thresholds,
            curves={mode: (curve.seen, curve.unseen) for mode, curve in found.items()},
            bias={mode: curve.best_bias() for mode, curve in found.items()},
            breakpoints=per_image,
            seen=is_seen,
        )

    def _choose(self, trials: list[float], curve_at: Callable[[int], curves.Curve]) -> float:
        """Return the first threshold with the highest AUC, or the last one if none is above 0."""
        *grid, fallback = trials
        areas = [curve_at(self._masks.index(threshold)).auc for threshold in grid]
        return grid[int(np.argmax(areas))] if max(areas, default=0) > 0 else fallback


class _Coverage:
    """Checks that blocks tile the matrix, by cancelling their signed corners against its own."""

    def __init__(self, num_images: int, num_pairs: int) -> None:
        self._shape = (num_images, num_pairs)
        self._corners: Counter[tuple[int, int]] = Counter()
        self.add(0, 0, num_images, num_pairs, count=-1)

    def check_fits(self, shape: tuple[int, ...], row: int, column: int) -> None:
        if len(shape) != 2 or not (
            0 <= row <= self._shape[0] - shape[0] and 0 <= column <= self._shape[1] - shape[1]
        ):
            raise ScoreError(
                f"A block of shape {shape} at ({row}, {column}) does not fit the {self._shape} "
                "matrix. Give one row for each image and one column for each pair."
            )

    def add(self, row: int, column: int, height: int, width: int, count: int = 1) -> None:
        for i, row_sign in ((row, count), (row + height, -count)):
            for j, sign in ((column, row_sign), (column + width, -row_sign)):
                self._count((int(i), int(j)), sign)

    def merge(self, other: "_Coverage") -> None:
        for corner, count in other._corners.items():
            self._count(corner, count)
        self.add(0, 0, *self._shape)  # both began with the matrix's own corners

    def _count(self, corner: tuple[int, int], count: int) -> None:
        self._corners[corner] += count
        if not self._corners[corner]:
            del self._corners[corner]

    def check_complete(self) -> None:
        if self._corners:
            (row, column), surplus = min(self._corners.items())
            raise ScoreError(
                f"The score of image {row} at column {column} was "
                f"{'never given' if surplus < 0 else 'given more than once'}. "
                "Give `update` every cell of the matrix exactly once."
            )

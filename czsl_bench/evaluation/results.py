"""Turns the top-k lists into an `Evaluation`, at the best threshold of each mode."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from czsl_bench.config import MODES
from czsl_bench.evaluation import curves
from czsl_bench.evaluation.columns import SplitColumns
from czsl_bench.evaluation.competitors import Competitors, CompetitorsByMask
from czsl_bench.evaluation.masks import Masks
from czsl_bench.evaluation.packing import unpack_columns, unpack_scores
from czsl_bench.evaluation.running_topk import RunningTopK

log = logging.getLogger("czsl_bench")


@dataclass(frozen=True)
class Evaluation:
    """The result for one split in one world. Each dict is keyed by mode; metrics are fractions."""

    metrics: dict[str, dict[str, float]]
    thresholds: dict[str, float] | None
    curves: dict[str, tuple[np.ndarray, np.ndarray]]  # seen and unseen accuracy as the bias grows
    bias: dict[str, float]  # a bias that gives the best H
    breakpoints: np.ndarray  # [N]; in `exact`, a seen image is right below, an unseen one above
    seen: np.ndarray  # [N]; whether the image's pair is a training pair
    masked_pairs_win: bool  # in `standard`, the mask's zeros beat negative scores and move a metric
    best_pairs: np.ndarray  # [N, 2, 2]; in `exact`, the best seen and the best unseen (attr, obj)
    best_pair_margins: np.ndarray  # [N]; the unseen one of those two wins above this bias

    def predictions(self, bias: float) -> np.ndarray:
        """Return each image's top (attr, obj) in `exact` mode at this bias: [N, 2]."""
        unseen_wins = bias > self.best_pair_margins
        return np.where(unseen_wins[:, None], self.best_pairs[:, 1], self.best_pairs[:, 0])

    def warn_if_masked_pairs_win(self) -> None:
        if self.masked_pairs_win:
            log.warning(
                "In the open world's `standard` mode a masked pair scores 0, which here beats the "
                "model's negative scores and changes the result. Read the `exact` figures, or "
                "make the scores positive, as probabilities are."
            )


def summarise(split: SplitColumns, masks: Masks, running: RunningTopK) -> Evaluation:
    """Return the evaluation of a split whose scores have all gone into `running`."""
    seen = CompetitorsByMask(split, masks, running, images_are_seen=True)
    unseen = CompetitorsByMask(split, masks, running, images_are_seen=False)

    def standard_curve(mask_idx: int) -> curves.Curve:
        return curves.standard_curve(seen.standard(mask_idx), unseen.standard(mask_idx))

    def exact_curve(mask_idx: int) -> curves.Curve:
        return curves.exact_curve(
            curves.breakpoints(seen.exact(mask_idx)), curves.breakpoints(unseen.exact(mask_idx))
        )

    curve_at = {"standard": standard_curve, "exact": exact_curve}
    thresholds, chosen = None, dict.fromkeys(MODES, 0)
    if masks.search_grid:
        thresholds = {
            mode: _best_threshold(masks.search_grid[mode], masks, curve_at[mode]) for mode in MODES
        }
        chosen = {mode: masks.index(thresholds[mode]) for mode in MODES}
    found = {mode: curve_at[mode](chosen[mode]) for mode in MODES}

    standard_idx, exact_idx = chosen["standard"], chosen["exact"]
    standard = _standard_metrics(seen.standard(standard_idx), unseen.standard(standard_idx), split)
    masked_pairs_win = thresholds is not None and _zeros_change(
        standard,
        seen.standard_without_zeros(standard_idx),
        unseen.standard_without_zeros(standard_idx),
        split,
    )

    num_images = len(split.true_columns)
    breakpoints, margins = np.empty(num_images), np.empty(num_images)
    best_pairs = np.empty((num_images, 2, 2), np.int64)
    for images in (seen.exact(exact_idx), unseen.exact(exact_idx)):
        rows = split.seen_images == images.images_are_seen
        breakpoints[rows] = curves.breakpoints(images)
        best_pairs[rows], margins[rows] = _best_pairs(images, split.pairs)
    return Evaluation(
        metrics={"standard": standard, "exact": found["exact"].metrics()},
        thresholds=thresholds,
        curves={mode: (curve.seen, curve.unseen) for mode, curve in found.items()},
        bias={mode: curve.best_bias() for mode, curve in found.items()},
        breakpoints=breakpoints,
        seen=split.seen_images,
        masked_pairs_win=masked_pairs_win,
        best_pairs=best_pairs,
        best_pair_margins=margins,
    )


def _standard_metrics(
    seen: Competitors, unseen: Competitors, split: SplitColumns
) -> dict[str, float]:
    metrics = curves.standard_curve(seen, unseen).metrics()
    return metrics | curves.primitive_accuracies(seen, unseen, split.pairs)


def _zeros_change(
    with_zeros: dict[str, float], seen: Competitors, unseen: Competitors, split: SplitColumns
) -> bool:
    """Say whether some top scores are negative, and the metrics differ without the mask's zeros."""
    top = np.concatenate([*seen.topk_with_true_pair(), *unseen.topk_with_true_pair()], axis=1)
    scores = unpack_scores(top)
    any_negative = bool((scores[np.isfinite(scores)] < 0).any())
    return any_negative and _standard_metrics(seen, unseen, split) != with_zeros


def _best_pairs(images: Competitors, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `best_pairs` and `best_pair_margins` for these images."""
    seen_topk, unseen_topk = images.topk_with_true_pair()
    best = np.stack([seen_topk[0], unseen_topk[0]], axis=1)  # [N, 2]
    scores, columns = unpack_scores(best).astype(np.float64), unpack_columns(best)
    margins = scores[:, 0] - scores[:, 1]
    # An unseen pair in the lower column wins a tie, so it wins from the margin itself on.
    wins_ties = (columns[:, 1] < columns[:, 0]) & np.isfinite(margins)
    margins = np.where(wins_ties, np.nextafter(margins, -np.inf), margins)
    # With no unseen candidate the column is padding, and its infinite margin keeps it from winning.
    return pairs.take(columns, axis=0, mode="clip"), margins


def _best_threshold(
    search_grid: list[float], masks: Masks, curve_at: Callable[[int], curves.Curve]
) -> float:
    """Return the first threshold with the highest AUC, or the last one if no AUC is above 0."""
    *grid, fallback = search_grid
    areas = [curve_at(masks.index(threshold)).auc for threshold in grid]
    return grid[int(np.argmax(areas))] if max(areas, default=0) > 0 else fallback

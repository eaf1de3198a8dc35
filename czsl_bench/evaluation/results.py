"""Turns the top-k lists into an `Evaluation`, at the best threshold of each mode."""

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


@dataclass(frozen=True)
class Evaluation:
    """The result for one split in one world. Each dict is keyed by mode; metrics are fractions."""

    metrics: dict[str, dict[str, float]]
    thresholds: dict[str, float] | None
    masked_images: dict[str, float] | None  # the share of unseen images whose own pair is masked
    curves: dict[str, tuple[np.ndarray, np.ndarray]]  # seen and unseen accuracy as the bias grows
    bias: dict[str, float]  # a bias that gives the best H
    breakpoints: np.ndarray  # [N]; in `exact`, a seen image is right below, an unseen one above
    seen: np.ndarray  # [N]; whether the image's pair is a training pair
    best_pairs: np.ndarray  # [N, 2, 2]; in `exact`, the best seen and the best unseen (attr, obj)
    best_pair_margins: np.ndarray  # [N]; the unseen one of those two wins above this bias

    def predictions(self, bias: float) -> np.ndarray:
        """Return each image's top (attr, obj) in `exact` mode at this bias: [N, 2]."""
        unseen_wins = bias > self.best_pair_margins
        return np.where(unseen_wins[:, None], self.best_pairs[:, 1], self.best_pairs[:, 0])


def summarise(split: SplitColumns, masks: Masks, running: RunningTopK) -> Evaluation:
    """Return the evaluation of a split whose scores have all gone into `running`."""
    seen = CompetitorsByMask(split, masks, running, images_are_seen=True)
    unseen = CompetitorsByMask(split, masks, running, images_are_seen=False)

    def under(threshold: float | None) -> tuple[Competitors, Competitors]:
        mask_idx = 0 if threshold is None else masks.index(threshold)
        return seen.under(mask_idx), unseen.under(mask_idx)

    thresholds, masked_images = None, None
    if masks.search_grid:
        thresholds = {mode: _best_threshold(masks.search_grid[mode], under, mode) for mode in MODES}
        true_groups = masks.groups[split.true_columns[~split.seen_images]]
        masked_images = {
            mode: float(np.mean(true_groups <= masks.index(thresholds[mode]))) for mode in MODES
        }
    standard, exact = (under(thresholds[mode] if thresholds else None) for mode in MODES)
    found = {"standard": curves.standard_curve(*standard), "exact": _exact_curve(*exact)}
    metrics = {mode: curve.metrics() for mode, curve in found.items()}
    metrics["standard"] |= curves.primitive_accuracies(*standard, split.pairs)

    num_images = len(split.true_columns)
    breakpoints, margins = np.empty(num_images), np.empty(num_images)
    best_pairs = np.empty((num_images, 2, 2), np.int64)
    for images in exact:
        rows = split.seen_images == images.images_are_seen
        breakpoints[rows] = images.breakpoints
        best_pairs[rows], margins[rows] = _best_pairs(images, split.pairs)
    return Evaluation(
        metrics=metrics,
        thresholds=thresholds,
        masked_images=masked_images,
        curves={mode: (curve.seen, curve.unseen) for mode, curve in found.items()},
        bias={mode: curve.best_bias() for mode, curve in found.items()},
        breakpoints=breakpoints,
        seen=split.seen_images,
        best_pairs=best_pairs,
        best_pair_margins=margins,
    )


def _exact_curve(seen: Competitors, unseen: Competitors) -> curves.Curve:
    return curves.exact_curve(seen.breakpoints, unseen.breakpoints)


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
    search_grid: list[float], under: Callable[[float], tuple[Competitors, Competitors]], mode: str
) -> float:
    """Return the first threshold with the highest AUC, or the last one if no AUC is above 0."""
    *grid, fallback = search_grid
    # The reference's constants could tip a near tie, and another mask can move a figure by points.
    curve = curves.scale_free_curve if mode == "standard" else _exact_curve
    areas = [curve(*under(threshold)).auc for threshold in grid]
    return grid[int(np.argmax(areas))] if max(areas, default=0) > 0 else fallback

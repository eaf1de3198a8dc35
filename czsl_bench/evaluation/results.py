"""Turns the top-k lists into an `Evaluation`, at the best threshold of each mode."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from czsl_bench.config import MODES
from czsl_bench.evaluation import curves
from czsl_bench.evaluation.columns import SplitColumns
from czsl_bench.evaluation.competitors import CompetitorsByMask
from czsl_bench.evaluation.masks import Masks
from czsl_bench.evaluation.running_topk import RunningTopK


@dataclass(frozen=True)
class Evaluation:
    """The result for one split in one world. Each dict is keyed by mode; metrics are fractions."""

    metrics: dict[str, dict[str, float]]
    thresholds: dict[str, float] | None
    curves: dict[str, tuple[np.ndarray, np.ndarray]]  # seen and unseen accuracy as the bias grows
    bias: dict[str, float]  # a bias that gives the best H
    breakpoints: np.ndarray  # [N]; in `exact`, a seen image is right below, an unseen one above
    seen: np.ndarray  # [N]; whether the image's pair is a training pair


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

    metrics = {mode: curve.metrics() for mode, curve in found.items()}
    metrics["standard"] |= curves.primitive_accuracies(
        seen.standard(chosen["standard"]), unseen.standard(chosen["standard"]), split.pairs
    )
    breakpoints = np.empty(len(split.true_columns))
    for images in (seen.exact(chosen["exact"]), unseen.exact(chosen["exact"])):
        rows = split.seen_images == images.images_are_seen
        breakpoints[rows] = curves.breakpoints(images)
    return Evaluation(
        metrics=metrics,
        thresholds=thresholds,
        curves={mode: (curve.seen, curve.unseen) for mode, curve in found.items()},
        bias={mode: curve.best_bias() for mode, curve in found.items()},
        breakpoints=breakpoints,
        seen=split.seen_images,
    )


def _best_threshold(
    search_grid: list[float], masks: Masks, curve_at: Callable[[int], curves.Curve]
) -> float:
    """Return the first threshold with the highest AUC, or the last one if no AUC is above 0."""
    *grid, fallback = search_grid
    areas = [curve_at(masks.index(threshold)).auc for threshold in grid]
    return grid[int(np.argmax(areas))] if max(areas, default=0) > 0 else fallback

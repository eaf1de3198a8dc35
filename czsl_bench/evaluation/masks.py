"""Lists the feasibility thresholds to try, and groups the columns by the masks that keep them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from czsl_bench.config import MODES
from czsl_bench.errors import ConfigError, DataError
from czsl_bench.evaluation.columns import SplitColumns

GRID_POINTS = 50
FALLBACK_THRESHOLD = -10.0  # the reference's choice when every AUC is 0
EXCLUDED, SEEN = -1, 0  # two special groups; the groups of unseen columns count from 1


@dataclass(frozen=True)
class Masks:
    """Nested masks, one for each of the ascending `thresholds`.

    An unseen column's group is the number of masks that keep it, so mask m keeps the groups above
    m. A column is EXCLUDED if it is no candidate, or if no mask keeps it.
    """

    thresholds: np.ndarray  # [M] float32; a single NaN if there is no feasibility
    groups: np.ndarray  # [P]
    # Each mode's thresholds to try. The last one is used if no other gives an AUC above 0.
    search_grid: dict[str, list[float]] | None

    def index(self, threshold: float) -> int:
        """Return the index of a threshold's mask."""
        return int(np.searchsorted(self.thresholds, _to_float32([threshold])[0]))


def build_masks(
    split: SplitColumns, feasibility: Tensor | None, thresholds: Mapping[str, float] | None
) -> Masks:
    """Return the masks of the given thresholds, or else of a search, or one that masks nothing."""
    if feasibility is None:
        if thresholds is not None:
            raise ConfigError("Thresholds were given without feasibility. Give both or neither.")
        search_grid, distinct = None, _to_float32([np.nan])
        times_kept = split.candidate_mask.astype(np.int64)
    else:
        values = _checked_feasibility(feasibility, split.seen_mask)
        if thresholds is None:
            unseen = values[~split.seen_mask]
            grid = np.linspace(float(unseen.min()), float(unseen.max()), GRID_POINTS)
            search_grid = {mode: [*grid.tolist(), FALLBACK_THRESHOLD] for mode in MODES}
        else:
            search_grid = _checked_thresholds(thresholds)
        distinct = np.unique(_to_float32(search_grid["standard"] + search_grid["exact"]))
        times_kept = np.searchsorted(distinct, values, side="right")
    groups = np.where(split.seen_mask, SEEN, np.where(times_kept > 0, times_kept, EXCLUDED))
    return Masks(distinct, groups.astype(np.int8), search_grid)


def _to_float32(values: list[float]) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.array(values, np.float32)


def _checked_feasibility(feasibility: Tensor, seen_mask: np.ndarray) -> np.ndarray:
    values = torch.as_tensor(feasibility).detach().cpu().float().numpy()
    if values.shape != seen_mask.shape:
        raise DataError(
            f"`feasibility` has shape {values.shape}, but there are {len(seen_mask)} columns. "
            "Give one value for each."
        )
    if not np.isfinite(values).all():
        column = np.flatnonzero(~np.isfinite(values))[0]
        raise DataError(f"`feasibility` is {values[column]} at column {column}. Make it finite.")
    if values[seen_mask].any():
        column = np.flatnonzero(seen_mask & (values != 0))[0]
        raise DataError(
            f"`feasibility` is {values[column]:g} at column {column}, a training pair. Set it to 0 "
            "for training pairs, and check that it follows this split and this order of columns."
        )
    return values


def _checked_thresholds(thresholds: Mapping[str, float]) -> dict[str, list[float]]:
    if set(thresholds) != set(MODES) or not all(map(math.isfinite, thresholds.values())):
        raise ConfigError(
            f"The thresholds are {dict(thresholds)}. "
            "Give one finite number for 'standard' and one for 'exact'."
        )
    return {mode: [float(thresholds[mode])] for mode in MODES}

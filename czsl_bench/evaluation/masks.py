"""The feasibility thresholds in play, and the group that each column falls in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from czsl_bench.config import MODES
from czsl_bench.errors import ConfigError, DataError
from czsl_bench.evaluation.protocol import Protocol

GRID_POINTS = 50
FALLBACK_THRESHOLD = -10.0  # the reference's choice when every AUC is 0
OUT, SEEN = -1, 0  # the groups that are not levels


@dataclass(frozen=True)
class Masks:
    """Nested masks, one for each of the ascending `cutoffs`.

    An unseen column's group is its level: the number of masks under which it is feasible. So
    mask m keeps the levels above m. A column that never competes with its own score is OUT.
    """

    cutoffs: np.ndarray  # [M] float32; a lone NaN where nothing is masked
    groups: np.ndarray  # [P]
    trials: dict[str, list[float]] | None  # each mode's thresholds, in order of preference

    def index(self, threshold: float) -> int:
        return int(np.searchsorted(self.cutoffs, _to_float32([threshold])[0]))


def build_masks(
    protocol: Protocol, feasibility: Tensor | None, thresholds: Mapping[str, float] | None
) -> Masks:
    """Plan a search, the use of given thresholds, or no mask at all."""
    if feasibility is None:
        if thresholds is not None:
            raise ConfigError("Thresholds were given without feasibility. Give both or neither.")
        trials, cutoffs = None, _to_float32([np.nan])
        levels = protocol.candidate_mask.astype(np.int64)
    else:
        values = _checked_feasibility(feasibility, protocol.seen_mask)
        if thresholds is None:
            unseen = values[~protocol.seen_mask]
            grid = np.linspace(float(unseen.min()), float(unseen.max()), GRID_POINTS)
            trials = {mode: [*grid.tolist(), FALLBACK_THRESHOLD] for mode in MODES}
        else:
            trials = _checked_thresholds(thresholds)
        cutoffs = np.unique(_to_float32([value for mode in MODES for value in trials[mode]]))
        levels = np.searchsorted(cutoffs, values, side="right")
    groups = np.where(protocol.seen_mask, SEEN, np.where(levels > 0, levels, OUT))
    return Masks(cutoffs, groups.astype(np.int8), trials)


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

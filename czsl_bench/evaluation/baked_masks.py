"""Finds a mask that other code has written into its scores, such as −1e10 or 0 for some pairs."""

import numpy as np
from torch import Tensor

from czsl_bench.evaluation.columns import SplitColumns

SAMPLED_IMAGES = 64
SAMPLED_CELLS = 2**22  # bounds the memory for a very wide matrix
FEWEST_IMAGES = 8  # fewer can't show that a column is constant


class MaskFinder:
    """Keeps the scores of some evenly spaced images, which show any mask that a rule made."""

    def __init__(self, split: SplitColumns) -> None:
        self._split = split
        num_images, num_pairs = len(split.true_columns), len(split.pairs)
        count = min(num_images, SAMPLED_IMAGES, max(SAMPLED_CELLS // num_pairs, FEWEST_IMAGES))
        self._rows = np.arange(count) * num_images // count
        self._sample = np.zeros((count, num_pairs), np.float32)

    def update(self, scores: Tensor, row: int, column: int) -> None:
        """Take in scores [B, C] whose top-left corner is at (row, column)."""
        inside = (self._rows >= row) & (self._rows < row + len(scores))
        columns = slice(column, column + scores.shape[1])
        self._sample[inside, columns] = scores[self._rows[inside] - row].float().numpy()

    def finding(self) -> str | None:
        """Describe the mask among the candidates' scores, if there is one."""
        if len(self._sample) < FEWEST_IMAGES:
            return None
        candidates, seen = self._split.candidate_mask, self._split.seen_mask
        constant = self._sample.min(axis=0) == self._sample.max(axis=0)
        columns, others = (
            np.flatnonzero(constant & candidates),
            self._sample[:, candidates & ~constant],
        )
        if others.size:  # where most scores are one value, as in one-hot answers, that is no mask
            columns = columns[self._sample[0, columns] != np.median(others)]
        if len(columns) and others.size:
            return (
                f"{len(columns):,} of the {candidates.sum():,} candidate pairs score the same for "
                f"any image, such as {self._sample[0, columns[0]]:g} at column {columns[0]}"
            )
        # A model may shift all unseen pairs against the seen ones, so each kind is taken alone.
        for kind in (seen, candidates & ~seen):
            if (low := _far_below_the_rest(self._sample[:, kind])) is not None:
                return f"some candidates score {low:g} or less, far below all the others"
        return None


def _far_below_the_rest(scores: np.ndarray) -> float | None:
    """Return the highest score under a gap that is wider than the range of all scores above it."""
    values = np.sort(scores[np.isfinite(scores)])
    # The few highest probabilities stand far above the rest with no mask, so no gap there counts.
    lowest = len(values) - 2 * len(scores)
    while lowest > 0:
        reach = 2 * float(values[lowest]) - float(values[-1])
        if values[lowest - 1] < reach:
            return float(values[lowest - 1])
        lowest = int(np.searchsorted(values, np.float32(reach)))
    return None

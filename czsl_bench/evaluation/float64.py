"""Refuses float64 scores whose metrics the evaluator's cast to float32 would change."""

import numpy as np
import torch
from torch import Tensor

from czsl_bench.errors import ScoreError
from czsl_bench.evaluation.columns import SplitColumns
from czsl_bench.evaluation.curves import exact_curve
from czsl_bench.evaluation.masks import SEEN, Masks

TOLERANCE = 1e-4  # a hundredth of a point, the last digit that a table prints


class Float64Check:
    """Keeps, in float64, the few scores of each image that decide the `exact` metrics.

    `scores` is [N, 4, k]. Its four lists are sorted best first, and hold the true score, the scores
    of the true pair's kind (seen or unseen) left of it and right of it, and those of the other
    kind. An image's lists are NaN once any of its scores came in another dtype.
    """

    def __init__(self, split: SplitColumns, masks: Masks) -> None:
        self._split = split
        # A threshold search is checked under its lowest threshold, which keeps the most pairs.
        mask_idx = masks.index(min(masks.search_grid["exact"])) if masks.search_grid else 0
        self._candidate_mask = torch.from_numpy((masks.groups == SEEN) | (masks.groups > mask_idx))
        self.scores = np.full((len(split.true_columns), 4, split.topk), -np.inf)

    def update(self, scores: Tensor, row: int, column: int) -> None:
        """Take in scores [B, C] whose top-left corner is at (row, column)."""
        rows = slice(row, row + len(scores))
        if scores.dtype != torch.float64:
            self.scores[rows] = np.nan
            return
        columns = torch.arange(column, column + scores.shape[1])
        true_columns = torch.from_numpy(self._split.true_columns[rows, None])
        seen_mask = torch.from_numpy(self._split.seen_mask)
        same_kind = seen_mask[columns] == seen_mask[true_columns]
        selections = (
            columns == true_columns,
            same_kind & (columns < true_columns),
            same_kind & (columns > true_columns),
            ~same_kind,
        )
        scores, topk = scores.cpu(), self._split.topk
        for i, selected in enumerate(selections):
            best = scores.where(selected & self._candidate_mask[columns], -torch.inf)
            if topk == 1:  # `amax` is several times as fast as `topk`
                best = best.amax(dim=1, keepdim=True)
            joined = torch.cat([torch.from_numpy(self.scores[rows, i]), best], dim=1)
            self.scores[rows, i] = joined.topk(topk).values.numpy()

    def require_same_metrics(self) -> None:
        """Raise if float32 makes distinct scores equal, and a metric moves."""
        if np.isnan(self.scores).any():
            return
        rounded = self.scores.astype(np.float32).astype(np.float64)
        if len(np.unique(rounded)) == len(np.unique(self.scores)):
            return
        before, after = self._metrics(self.scores), self._metrics(rounded)
        name = max(before, key=lambda name: abs(before[name] - after[name]))
        if abs(before[name] - after[name]) <= TOLERANCE:
            return
        sizes = np.abs(self.scores)
        underflow = ((sizes > 0) & (sizes < np.finfo(np.float32).tiny)).any()
        cause = "underflow" if underflow else "become equal"
        raise ScoreError(
            f"These float64 scores {cause} in float32, the precision of evaluation. That would "
            f"move the exact {name} from {100 * before[name]:.2f} to {100 * after[name]:.2f}. "
            "Give logits or log-probabilities, with no large offset. "
            "To accept the rounding, give the scores as float32."
        )

    def _metrics(self, scores: np.ndarray) -> dict[str, float]:
        true, left, right, other_kind = scores.transpose(1, 0, 2)
        true, topk = true[:, :1], self._split.topk
        ahead = (left >= true).sum(axis=1) + (right > true).sum(axis=1)
        rank_to_beat = np.maximum(topk - 1 - ahead, 0)
        margins = true[:, 0] - other_kind[np.arange(len(scores)), rank_to_beat]
        margins[ahead >= topk] = -np.inf  # a true score of −inf has all k of `left` ahead of it
        seen = self._split.seen_images
        return exact_curve(margins[seen], -margins[~seen]).metrics()

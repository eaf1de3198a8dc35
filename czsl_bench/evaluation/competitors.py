"""Finds, under one feasibility mask, the top k pairs that compete with each image's true pair."""

from dataclasses import dataclass, replace

import numpy as np

from czsl_bench.evaluation.columns import SplitColumns
from czsl_bench.evaluation.masks import SEEN, Masks
from czsl_bench.evaluation.packing import PADDING, merge_topk, pack, unpack_columns, unpack_scores
from czsl_bench.evaluation.running_topk import RunningTopK


@dataclass(frozen=True)
class Competitors:
    """The true pair and the top k other pairs of N images, which are all seen or all unseen.

    The top-k lists are packed and have shape [k, 2, N]. They are sorted best first, and the middle
    axis is left and then right of the true column.
    """

    images_are_seen: bool
    true_columns: np.ndarray  # [N]
    true_scores: np.ndarray  # [N] float32
    true_is_candidate: np.ndarray  # [N]
    seen_topk: np.ndarray
    unseen_topk: np.ndarray

    def topk_with_true_pair(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the top k seen and the top k unseen candidates, each packed and [k, N]."""
        seen, unseen = merge_sides(self.seen_topk), merge_sides(self.unseen_topk)
        true = np.full_like(seen, PADDING)
        packed = pack(self.true_scores, self.true_columns)
        true[0] = np.where(self.true_is_candidate, packed, PADDING)
        if self.images_are_seen:
            return merge_topk(seen, true), unseen
        return seen, merge_topk(unseen, true)


def merge_sides(topk: np.ndarray) -> np.ndarray:
    """Merge the lists left and right of the true column: [k, 2, N] -> [k, N]."""
    return merge_topk(topk[:, 0], topk[:, 1])


class CompetitorsByMask:
    """Gives the competitors of the seen images, or of the unseen ones, under any of the masks."""

    def __init__(
        self, split: SplitColumns, masks: Masks, running: RunningTopK, *, images_are_seen: bool
    ) -> None:
        images = split.seen_images == images_are_seen
        self._images_are_seen, self._masks = images_are_seen, masks
        self._true_columns = split.true_columns[images]
        self._true_groups = masks.groups[self._true_columns]
        self._true_scores = running.true_scores[images]
        self._true_is_unmasked = np.isfinite(self._true_scores)  # −inf is a user's own mask
        self._unseen_candidates = split.candidate_mask & ~split.seen_mask
        self._distinct_columns, self._inverse = np.unique(self._true_columns, return_inverse=True)
        self._topk = running.lists[images].transpose(2, 3, 1, 0).copy()  # [G, k, 2, N]
        # After this loop, an unseen group's list covers that group and all more feasible ones.
        for group in range(len(masks.thresholds) - 1, 0, -1):
            self._topk[group] = merge_topk(self._topk[group], self._topk[group + 1])

    def exact(self, mask_idx: int) -> Competitors:
        """In `exact` mode an infeasible pair is no candidate."""
        feasible = (self._true_groups == SEEN) | (self._true_groups > mask_idx)
        return Competitors(
            images_are_seen=self._images_are_seen,
            true_columns=self._true_columns,
            true_scores=self._true_scores,
            true_is_candidate=feasible & self._true_is_unmasked,
            seen_topk=self._topk[SEEN],
            unseen_topk=self._topk[mask_idx + 1],
        )

    def standard_without_zeros(self, mask_idx: int) -> Competitors:
        """Remove the infeasible pairs, and double the seen scores at a threshold of 0 or less."""
        found = self.exact(mask_idx)
        if self._masks.thresholds[mask_idx] <= 0:
            true_scores = 2 * found.true_scores if self._images_are_seen else found.true_scores
            doubled = pack(2 * unpack_scores(found.seen_topk), unpack_columns(found.seen_topk))
            return replace(found, true_scores=true_scores, seen_topk=doubled)
        return found

    def standard(self, mask_idx: int) -> Competitors:
        """In `standard` mode an infeasible pair stays a candidate, with a score of 0."""
        found = self.standard_without_zeros(mask_idx)
        infeasible = np.flatnonzero(self._unseen_candidates & (self._masks.groups <= mask_idx))
        if not infeasible.size:
            return found
        return replace(
            found,
            true_scores=np.where(found.true_is_candidate, found.true_scores, np.float32(0)),
            true_is_candidate=np.ones_like(found.true_is_candidate),  # all are, in the open world
            unseen_topk=merge_topk(found.unseen_topk, self._topk_of_zeros(infeasible)),
        )

    def _topk_of_zeros(self, infeasible: np.ndarray) -> np.ndarray:
        """Return the k lowest infeasible columns on each side, since those win the tie at 0."""
        before = np.searchsorted(infeasible, self._distinct_columns, side="left")
        after = np.searchsorted(infeasible, self._distinct_columns, side="right")
        starts = np.stack([np.zeros_like(before), after])
        stops = np.stack([before, np.full_like(after, len(infeasible))])
        positions = starts + np.arange(self._topk.shape[1])[:, None, None]
        zeros = pack(0, infeasible.take(positions, mode="clip"))
        return np.where(positions < stops, zeros, PADDING).take(self._inverse, axis=2)

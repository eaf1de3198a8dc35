"""Finds, under one feasibility mask, the top k pairs that compete with each image's true pair."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from czsl_bench.evaluation.columns import SplitColumns
from czsl_bench.evaluation.masks import SEEN, Masks
from czsl_bench.evaluation.packing import PADDING, merge_topk, pack, unpack_scores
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

    @cached_property
    def breakpoints(self) -> np.ndarray:
        """The bias below which a seen image is right, or above which an unseen one is: [N]."""
        # The bias can't reorder the true pair and the pairs of its own kind, seen or unseen.
        same_kind, other_kind = self.seen_topk, self.unseen_topk
        if not self.images_are_seen:
            same_kind, other_kind = other_kind, same_kind
        topk = len(same_kind)
        ahead = (same_kind > pack(self.true_scores, self.true_columns)).sum(axis=(0, 1))
        rank_to_beat = np.maximum(topk - 1 - ahead, 0)
        score_to_beat = unpack_scores(merge_sides(other_kind)[rank_to_beat, np.arange(len(ahead))])
        margins = self.true_scores.astype(np.float64) - score_to_beat
        margins[(ahead >= topk) | ~self.true_is_candidate] = -np.inf
        return margins if self.images_are_seen else -margins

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
        self._images_are_seen = images_are_seen
        self._true_columns = split.true_columns[images]
        self._true_groups = masks.groups[self._true_columns]
        self._true_scores = running.true_scores[images]
        self._true_is_unmasked = np.isfinite(self._true_scores)  # −inf is a user's own mask
        self._topk = running.lists[images].transpose(2, 3, 1, 0).copy()  # [G, k, 2, N]
        # After this loop, an unseen group's list covers that group and all more feasible ones.
        for group in range(len(masks.thresholds) - 1, 0, -1):
            self._topk[group] = merge_topk(self._topk[group], self._topk[group + 1])

    def under(self, mask_idx: int) -> Competitors:
        """Return the competitors under one mask. An infeasible pair is no candidate."""
        feasible = (self._true_groups == SEEN) | (self._true_groups > mask_idx)
        return Competitors(
            images_are_seen=self._images_are_seen,
            true_columns=self._true_columns,
            true_scores=self._true_scores,
            true_is_candidate=feasible & self._true_is_unmasked,
            seen_topk=self._topk[SEEN],
            unseen_topk=self._topk[mask_idx + 1],
        )

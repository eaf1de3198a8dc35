"""Each image against its strongest rivals, as either mode sees them under each mask."""

from dataclasses import dataclass

import numpy as np

from czsl_bench.evaluation import keys
from czsl_bench.evaluation.masks import SEEN, Masks
from czsl_bench.evaluation.protocol import Protocol
from czsl_bench.evaluation.shortlists import Shortlists


@dataclass(frozen=True)
class Contest:
    """The N images of one kind, seen or unseen, under one mask.

    Rivals are [k, 2, N] keys: from best to worst, left and then right of the true column.
    """

    true_columns: np.ndarray  # [N]
    true_scores: np.ndarray  # [N] float32
    competes: np.ndarray  # [N]; whether the true pair is a candidate
    seen_rivals: np.ndarray
    unseen_rivals: np.ndarray


class Contests:
    """Applies the masks to the shortlists of some images."""

    def __init__(
        self, protocol: Protocol, masks: Masks, shortlists: Shortlists, image_mask: np.ndarray
    ) -> None:
        self._masks = masks
        self._true_columns = protocol.true_columns[image_mask]
        self._true_groups = masks.groups[self._true_columns]
        self._true_scores = shortlists.true_scores[image_mask]
        self._listed = protocol.candidate_mask[self._true_columns]
        self._distinct, self._inverse = np.unique(self._true_columns, return_inverse=True)
        # [N, 2, G, k] -> [G, k, 2, N], with each level merged into all those below it.
        self._rivals = shortlists.entries[image_mask].transpose(2, 3, 1, 0).copy()
        for level in range(len(masks.cutoffs) - 1, 0, -1):
            self._rivals[level] = keys.merge(self._rivals[level], self._rivals[level + 1])

    def exact(self, mask: int) -> Contest:
        """Infeasible pairs are no candidates."""
        competes = (self._true_groups == SEEN) | (self._true_groups > mask)
        rivals = self._rivals[SEEN], self._rivals[mask + 1]
        return Contest(self._true_columns, self._true_scores, competes, *rivals)

    def standard(self, mask: int, infeasible: np.ndarray) -> Contest:
        """The ascending `infeasible` columns score 0; a threshold of 0 or less doubles the seen."""
        plain = self.exact(mask)
        true_scores = np.where(plain.competes, plain.true_scores, np.float32(0))
        seen_rivals, unseen_rivals = plain.seen_rivals, plain.unseen_rivals
        if self._masks.cutoffs[mask] <= 0:
            true_scores = np.where(self._true_groups == SEEN, 2 * true_scores, true_scores)
            seen_rivals = keys.encode(2 * keys.scores_of(seen_rivals), keys.columns_of(seen_rivals))
        if len(infeasible):
            unseen_rivals = keys.merge(unseen_rivals, self._zeroed_rivals(infeasible))
        return Contest(self._true_columns, true_scores, self._listed, seen_rivals, unseen_rivals)

    def _zeroed_rivals(self, infeasible: np.ndarray) -> np.ndarray:
        """Return the k lowest infeasible columns on each side, which win the tie at 0."""
        before = np.searchsorted(infeasible, self._distinct, side="left")
        after = np.searchsorted(infeasible, self._distinct, side="right")
        starts = np.stack([np.zeros_like(before), after])
        stops = np.stack([before, np.full_like(after, len(infeasible))])
        places = starts + np.arange(self._rivals.shape[1])[:, None, None]
        zeros = keys.encode(0, infeasible.take(places, mode="clip"))
        return np.where(places < stops, zeros, keys.EMPTY).take(self._inverse, axis=2)

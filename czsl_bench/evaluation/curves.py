"""The seen/unseen curve of each mode, and the metrics read from it."""

from dataclasses import dataclass

import numpy as np

from czsl_bench.evaluation.competitors import Competitors, merge_sides
from czsl_bench.evaluation.packing import merge_topk, pack, unpack_columns, unpack_scores

# The reference's constants. They are absolute, so `standard` depends on the scale of the scores.
LARGEST_BIAS = np.float32(1e3)
BIAS_OFFSET = np.float32(1e-4)
BIAS_STEPS = 20


@dataclass(frozen=True)
class Curve:
    """Seen and unseen accuracy at each of `biases`, and the area under those points."""

    biases: np.ndarray
    seen: np.ndarray
    unseen: np.ndarray
    auc: float

    def metrics(self) -> dict[str, float]:
        best = {"S": self.seen, "U": self.unseen, "H": self._harmonic_means()}
        return {name: float(values.max()) for name, values in best.items()} | {"AUC": self.auc}

    def best_bias(self) -> float:
        return float(np.nan_to_num(self.biases[self._harmonic_means().argmax()]))

    def _harmonic_means(self) -> np.ndarray:
        total = self.seen + self.unseen
        return 2 * self.seen * self.unseen / np.where(total > 0, total, 1)


def standard_curve(seen: Competitors, unseen: Competitors) -> Curve:
    """Sample the curve as the reference does: in float32, just below about 20 breakpoints."""
    ever_right = _right_at(unseen, np.array([LARGEST_BIAS]))[0]
    kth_seen = unpack_scores(merge_sides(unseen.seen_topk)[-1])
    margins = np.sort((kth_seen - unseen.true_scores - BIAS_OFFSET)[ever_right])
    biases = np.append(margins[:: max(len(margins) // BIAS_STEPS, 1)], LARGEST_BIAS)
    seen_acc = _float32_share(_right_at(seen, biases))
    unseen_acc = _float32_share(_right_at(unseen, biases))
    return Curve(biases, seen_acc, unseen_acc, _area(seen_acc, unseen_acc))


def exact_curve(seen_breakpoints: np.ndarray, unseen_breakpoints: np.ndarray) -> Curve:
    """Take one point from every interval between breakpoints."""
    seen, unseen = np.sort(seen_breakpoints), np.sort(unseen_breakpoints)
    edges = np.unique(np.concatenate([seen, unseen]))
    edges = edges[np.isfinite(edges)]
    lower_ends = np.append(-np.inf, edges)
    seen_right = len(seen) - np.searchsorted(seen, lower_ends, side="right")
    unseen_right = np.searchsorted(unseen, lower_ends, side="right")
    # The area is summed in whole counts, so rounding can't break a tie in the threshold search.
    auc = _area(seen_right, unseen_right) / (len(seen) * len(unseen))
    biases = np.zeros(1)
    if len(edges):
        first, last = edges[0] - max(1, abs(edges[0])), edges[-1] + max(1, abs(edges[-1]))
        biases = np.concatenate([[first], (edges[:-1] + edges[1:]) / 2, [last]])
    return Curve(biases, seen_right / len(seen), unseen_right / len(unseen), auc)


def breakpoints(images: Competitors) -> np.ndarray:
    """Return the bias below which a seen image is right, or above which an unseen one is."""
    # The bias can't reorder the true pair and the pairs of its own kind, seen or unseen.
    same_kind, other_kind = images.seen_topk, images.unseen_topk
    if not images.images_are_seen:
        same_kind, other_kind = other_kind, same_kind
    topk = len(same_kind)
    ahead = (same_kind > pack(images.true_scores, images.true_columns)).sum(axis=(0, 1))
    rank_to_beat = np.maximum(topk - 1 - ahead, 0)
    score_to_beat = unpack_scores(merge_sides(other_kind)[rank_to_beat, np.arange(len(ahead))])
    margins = images.true_scores.astype(np.float64) - score_to_beat
    margins[(ahead >= topk) | ~images.true_is_candidate] = -np.inf
    return margins if images.images_are_seen else -margins


def primitive_accuracies(
    seen: Competitors, unseen: Competitors, pairs: np.ndarray
) -> dict[str, float]:
    """Return how often the top k candidates at bias 0 hold the true attribute, and object."""
    found = []
    for images in (seen, unseen):
        seen_topk, unseen_topk = images.topk_with_true_pair()
        predicted = pairs[unpack_columns(merge_topk(seen_topk, unseen_topk))]  # [k, N, 2]
        found.append((predicted == pairs[images.true_columns]).any(axis=0))
    attr_acc, obj_acc = _float32_share(np.concatenate(found).T).tolist()
    return {"attr_acc": attr_acc, "obj_acc": obj_acc}


def _right_at(images: Competitors, biases: np.ndarray) -> np.ndarray:
    """Return [biases, N]. Each bias is added in float32, since its rounding can make ties."""
    bias = biases[:, None]
    true_scores = images.true_scores if images.images_are_seen else images.true_scores + bias
    topk = len(images.seen_topk)
    ahead = np.zeros((len(biases), len(images.true_scores)), np.min_scalar_type(4 * topk))
    for left, right in unpack_scores(images.seen_topk):
        ahead += left >= true_scores
        ahead += right > true_scores
    for left, right in unpack_scores(images.unseen_topk):
        ahead += left + bias >= true_scores
        ahead += right + bias > true_scores
    return (ahead < topk) & images.true_is_candidate


def _float32_share(right: np.ndarray) -> np.ndarray:
    counts = np.array([np.count_nonzero(row) for row in right], np.float32)
    return (counts / np.float32(right.shape[1])).astype(np.float64)


def _area(seen: np.ndarray, unseen: np.ndarray) -> float:
    return float((np.diff(unseen) * (seen[:-1] + seen[1:])).sum() / 2)

"""The seen/unseen curve of each mode, and the metrics read from it."""

from dataclasses import dataclass

import numpy as np

from czsl_bench.evaluation.competitors import Competitors, merge_sides
from czsl_bench.evaluation.packing import merge_topk, unpack_columns, unpack_scores

# The reference's constants. They are absolute, so they suit scores of an ordinary scale only.
LARGEST_BIAS = np.float32(1e3)
BIAS_OFFSET = np.float32(1e-4)
BIAS_STEPS = 20
TOLERANCE = 0.005  # half a point: the most by which those constants may move a figure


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
        return float(self.biases[self._harmonic_means().argmax()])

    def _harmonic_means(self) -> np.ndarray:
        total = self.seen + self.unseen
        return 2 * self.seen * self.unseen / np.where(total > 0, total, 1)


def standard_curve(seen: Competitors, unseen: Competitors) -> Curve:
    """Return the reference's curve, or the scale-free one where its constants decide a figure."""
    scale_free = scale_free_curve(seen, unseen)
    if max(map(_largest_magnitude, (seen, unseen))) >= LARGEST_BIAS / 2:
        return scale_free  # a margin may exceed the largest bias, and float32 may lose the offset
    reference = _reference_curve(seen, unseen)
    figures = zip(reference.metrics().values(), scale_free.metrics().values(), strict=True)
    return reference if all(abs(a - b) <= TOLERANCE for a, b in figures) else scale_free


def scale_free_curve(seen: Competitors, unseen: Competitors) -> Curve:
    """Sample the curve where the reference does, but in float64 and with no absolute constant.

    The offset is in units of the margins' median absolute deviation, which is about 1 for logits.
    The last bias lies beyond every breakpoint.
    """
    ever_right = unseen.breakpoints < np.inf
    kth_seen = unpack_scores(merge_sides(unseen.seen_topk)[-1]).astype(np.float64)
    margins = np.sort((kth_seen - unseen.true_scores)[ever_right])
    spread = np.median(np.abs(margins - np.median(margins))) if len(margins) else 0
    biases = margins[:: max(len(margins) // BIAS_STEPS, 1)] - float(BIAS_OFFSET) * spread
    edges = np.concatenate([seen.breakpoints, unseen.breakpoints, biases])
    biases = np.append(biases, 2 * edges[np.isfinite(edges)].max(initial=0) + 1)
    # A bias at a breakpoint counts as just below it, so a spread of 0 needs no offset.
    seen_acc = _float32_share(biases[:, None] <= seen.breakpoints)
    unseen_acc = _float32_share(biases[:, None] > unseen.breakpoints)
    return Curve(biases, seen_acc, unseen_acc, _area(seen_acc, unseen_acc))


def _reference_curve(seen: Competitors, unseen: Competitors) -> Curve:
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


def _largest_magnitude(images: Competitors) -> float:
    """Return the largest absolute score among the images' top candidates."""
    scores = unpack_scores(np.concatenate(images.topk_with_true_pair()))
    return float(np.abs(scores[np.isfinite(scores)]).max(initial=0))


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

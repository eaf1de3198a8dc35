"""The seen/unseen curve of each mode, and the metrics read from it."""

from dataclasses import dataclass

import numpy as np

from czsl_bench.evaluation import keys
from czsl_bench.evaluation.contests import Contest

# The reference's constants. They are absolute, so `standard` depends on the scale of the scores.
LARGEST_BIAS = np.float32(1e3)
BIAS_OFFSET = np.float32(1e-4)
BIAS_STEPS = 20


@dataclass(frozen=True)
class Curve:
    """Accuracies at each of some biases."""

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


def standard_curve(seen: Contest, unseen: Contest) -> Curve:
    """Sample the curve as the reference does: in float32, just short of about 20 breakpoints."""
    reachable = _right_at(unseen, np.array([LARGEST_BIAS]), is_seen=False)[0]
    kth_seen = keys.scores_of(_both_sides(unseen.seen_rivals)[-1])
    margins = np.sort((kth_seen - unseen.true_scores - BIAS_OFFSET)[reachable])
    biases = np.append(margins[:: max(len(margins) // BIAS_STEPS, 1)], LARGEST_BIAS)
    seen_acc = _float32_share(_right_at(seen, biases, is_seen=True))
    unseen_acc = _float32_share(_right_at(unseen, biases, is_seen=False))
    return Curve(biases, seen_acc, unseen_acc, _area(seen_acc, unseen_acc))


def exact_curve(seen_breakpoints: np.ndarray, unseen_breakpoints: np.ndarray) -> Curve:
    """Take one point from every interval between breakpoints."""
    seen, unseen = np.sort(seen_breakpoints), np.sort(unseen_breakpoints)
    cuts = np.unique(np.concatenate([seen, unseen]))
    cuts = cuts[np.isfinite(cuts)]
    lower_ends = np.append(-np.inf, cuts)
    seen_right = len(seen) - np.searchsorted(seen, lower_ends, side="right")
    unseen_right = np.searchsorted(unseen, lower_ends, side="right")
    # Summing counts keeps equal areas equal, so that rounding never picks a threshold.
    auc = _area(seen_right, unseen_right) / (len(seen) * len(unseen))
    biases = np.zeros(1)
    if len(cuts):
        first, last = cuts[0] - max(1, abs(cuts[0])), cuts[-1] + max(1, abs(cuts[-1]))
        biases = np.concatenate([[first], (cuts[:-1] + cuts[1:]) / 2, [last]])
    return Curve(biases, seen_right / len(seen), unseen_right / len(unseen), auc)


def breakpoints(contest: Contest, *, is_seen: bool) -> np.ndarray:
    """Return the bias below which a seen image is right, or above which an unseen one is."""
    own, other = contest.seen_rivals, contest.unseen_rivals
    if not is_seen:
        own, other = other, own
    topk = len(own)
    ahead = (own > keys.encode(contest.true_scores, contest.true_columns)).sum(axis=(0, 1))
    rank = np.maximum(topk - 1 - ahead, 0)
    decisive = keys.scores_of(_both_sides(other)[rank, np.arange(len(rank))])
    lead = contest.true_scores.astype(np.float64) - decisive
    lead[(ahead >= topk) | ~contest.competes] = -np.inf
    return lead if is_seen else -lead


def primitive_accuracies(contests: tuple[Contest, ...], pairs: np.ndarray) -> dict[str, float]:
    """Return how often the k best unbiased candidates have the true attribute, and object."""
    found = []
    for contest in contests:
        own = np.full_like(contest.seen_rivals[:, 0], keys.EMPTY)
        truth = keys.encode(contest.true_scores, contest.true_columns)
        own[0] = np.where(contest.competes, truth, keys.EMPTY)
        rivals = _both_sides(keys.merge(contest.seen_rivals, contest.unseen_rivals))
        predicted = pairs[keys.columns_of(keys.merge(rivals, own))]  # [k, N, 2]
        found.append((predicted == pairs[contest.true_columns]).any(axis=0))
    attr_acc, obj_acc = _float32_share(np.concatenate(found).T).tolist()
    return {"attr_acc": attr_acc, "obj_acc": obj_acc}


def _right_at(contest: Contest, biases: np.ndarray, *, is_seen: bool) -> np.ndarray:
    """Return [biases, N]. The float32 sums are redone at each bias, as their rounding counts."""
    bias = biases[:, None]
    truth = contest.true_scores if is_seen else contest.true_scores + bias
    topk = len(contest.seen_rivals)
    ahead = np.zeros((len(biases), len(contest.true_scores)), np.min_scalar_type(4 * topk))
    for left, right in keys.scores_of(contest.seen_rivals):
        ahead += left >= truth
        ahead += right > truth
    for left, right in keys.scores_of(contest.unseen_rivals):
        ahead += left + bias >= truth
        ahead += right + bias > truth
    return (ahead < topk) & contest.competes


def _both_sides(rivals: np.ndarray) -> np.ndarray:
    return keys.merge(rivals[:, 0], rivals[:, 1])


def _float32_share(right: np.ndarray) -> np.ndarray:
    counts = np.array([np.count_nonzero(row) for row in right], np.float32)
    return (counts / np.float32(right.shape[1])).astype(np.float64)


def _area(seen: np.ndarray, unseen: np.ndarray) -> float:
    return float((np.diff(unseen) * (seen[:-1] + seen[1:])).sum() / 2)

"""The metrics by brute force on the whole score matrix, to test the streaming evaluator against."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest

from czsl_bench.evaluation import running_topk, tiling

f32 = np.float32


def shrink_tiles(monkeypatch):
    """Make a small matrix take all the paths through the evaluator that a large one does."""
    monkeypatch.setattr(tiling, "GROWTH", 3)
    monkeypatch.setattr(tiling, "FIRST_SUBSET_SIZE", 4)
    monkeypatch.setattr(tiling, "ALWAYS_COPIED", 8)
    monkeypatch.setattr(tiling, "COPY_TILE_WIDTH", 2)
    monkeypatch.setattr(tiling, "VIEW_TILE_WIDTH", 4)
    monkeypatch.setattr(running_topk, "TILES_AT_ONCE", 50)


def float32_share(right):
    return float(f32(right.sum()) / f32(len(right)))


class NaiveEvaluator:
    def __init__(self, case, world, topk):
        pairs = list(map(tuple, case["pairs"].tolist()))
        train, listed = (set(map(tuple, case[n].tolist())) for n in ("train_pairs", "eval_pairs"))
        self.case, self.k = case, topk
        self.seen = np.array([pair in train for pair in pairs])
        self.candidates = self.seen | [world == "open" or pair in listed for pair in pairs]
        self.truth = np.array([pairs.index(tuple(label)) for label in case["labels"].tolist()])
        self.rows = np.arange(len(self.truth))
        self.seen_images = self.seen[self.truth]

    def right(self, scores, candidates, bias):
        z = np.where(self.seen, scores, scores + bias)
        own = z[self.rows, self.truth][:, None]
        lower = np.arange(z.shape[1]) < self.truth[:, None]
        outranking = ((z > own) | ((z == own) & lower)) & candidates
        return (outranking.sum(axis=1) < self.k) & candidates[self.truth] & np.isfinite(own[:, 0])

    def summary(self, scores, candidates, biases, share):
        rights = (self.right(scores, candidates, bias) for bias in biases)
        points = [(share(r[self.seen_images]), share(r[~self.seen_images])) for r in rights]
        return {
            "S": max(s for s, _ in points),
            "U": max(u for _, u in points),
            "H": max(2 * s * u / (s + u) if s and u else 0 for s, u in points),
            "AUC": sum((u2 - u1) * (s1 + s2) / 2 for (s1, u1), (s2, u2) in pairwise(points)),
        }

    def feasible(self, threshold):
        if threshold is None:
            return self.candidates
        return self.seen | (self.case["feasibility"] >= f32(threshold))

    def margins(self, scores, candidates, largest_bias):
        reachable = self.right(scores, candidates, largest_bias) & ~self.seen_images
        kth_seen = np.sort(scores[:, self.seen], axis=1)[:, -self.k]
        return np.sort((kth_seen - scores[self.rows, self.truth])[reachable])

    def reference(self, scores, candidates):
        d = self.margins(scores, candidates, f32(1e3)) - f32(1e-4)
        biases = [*d[:: max(len(d) // 20, 1)], f32(1e3)]
        return self.summary(scores, candidates, biases, float32_share)

    def field(self, threshold):
        """The field's figures, with its zeroed and doubled scores."""
        scores = self.case["scores"]
        if threshold is not None:
            scores = scores * ((self.case["feasibility"] >= f32(threshold)).astype(f32) + self.seen)
        return self.reference(scores, self.candidates)

    def scale_free(self, threshold):
        scores, candidates = self.case["scores"].astype(np.float64), self.feasible(threshold)
        d = self.margins(scores, candidates, 1e5)
        offset = 1e-4 * np.median(abs(d - np.median(d))) + 1e-11 if len(d) else 0
        biases = [*(d - offset)[:: max(len(d) // 20, 1)], 1e5]
        return self.summary(scores, candidates, biases, float32_share)

    def standard(self, threshold):
        scores, candidates = self.case["scores"], self.feasible(threshold)
        figures, scale_free = self.reference(scores, candidates), self.scale_free(threshold)
        kinds = (candidates & self.seen, candidates & ~self.seen)
        top = np.hstack([np.sort(scores[:, kind], axis=1)[:, -self.k :] for kind in kinds])
        too_large = abs(top[np.isfinite(top)]).max() >= 500
        if too_large or any(abs(figures[name] - scale_free[name]) > 0.005 for name in figures):
            figures = scale_free
        best = np.argsort(np.where(candidates, -scores, np.inf), kind="stable")[:, : self.k]
        attr, obj = (self.case["pairs"][best] == self.case["labels"][:, None]).any(axis=1).T
        return figures | {"attr_acc": float32_share(attr), "obj_acc": float32_share(obj)}

    def exact(self, threshold):
        scores, candidates = self.case["scores"].astype(np.float64), self.feasible(threshold)
        # An image can only turn where its score crosses one of the other group's k best.
        crossings = {-1e9, 1e9}
        for row, t in zip(scores, self.truth, strict=True):
            others = np.sort(row[candidates & (self.seen != self.seen[t])])[-self.k :]
            others = others[np.isfinite(others) & np.isfinite(row[t])]
            crossings.update(row[t] - others if self.seen[t] else others - row[t])
        biases = [(low + high) / 2 for low, high in pairwise(sorted(crossings))]
        return self.summary(scores, candidates, biases, lambda r: Fraction(int(r.sum()), len(r)))

    def search(self, mode):
        unseen = self.case["feasibility"][~self.seen].astype(np.float64)
        figures = self.scale_free if mode == "standard" else self.exact
        best, best_auc = -10, 0
        for threshold in np.linspace(unseen.min(), unseen.max(), 50):
            if (auc := figures(threshold)["AUC"]) > best_auc:
                best, best_auc = threshold, auc
        return best

    def check(self, result, thresholds=None):
        assert result.thresholds == thresholds
        for mode, metrics in result.metrics.items():
            expected = getattr(self, mode)(thresholds and thresholds[mode])
            assert metrics == pytest.approx({n: float(v) for n, v in expected.items()}, abs=1e-12)
            if thresholds:
                masked = ~self.feasible(thresholds[mode])[self.truth[~self.seen_images]]
                assert result.masked_images[mode] == masked.mean()

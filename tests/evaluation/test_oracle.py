"""The streaming evaluator against the definitions, applied to the whole matrix by brute force."""

from fractions import Fraction
from itertools import pairwise, product

import numpy as np
import pytest
import torch

from czsl_bench.evaluation import shortlists, stages

f32 = np.float32


class Oracle:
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
        return (outranking.sum(axis=1) < self.k) & candidates[self.truth]

    def summary(self, scores, candidates, biases, share):
        rights = (self.right(scores, candidates, bias) for bias in biases)
        points = [(share(r[self.seen_images]), share(r[~self.seen_images])) for r in rights]
        return {
            "S": max(s for s, _ in points),
            "U": max(u for _, u in points),
            "H": max(2 * s * u / (s + u) if s and u else 0 for s, u in points),
            "AUC": sum((u2 - u1) * (s1 + s2) / 2 for (s1, u1), (s2, u2) in pairwise(points)),
        }

    def standard(self, threshold):
        def share(right):
            return float(f32(right.sum()) / f32(len(right)))

        scores = self.case["scores"]
        if threshold is not None:
            scores = scores * ((self.case["feasibility"] >= f32(threshold)).astype(f32) + self.seen)
        reachable = self.right(scores, self.candidates, f32(1e3)) & ~self.seen_images
        kth_seen = np.sort(scores[:, self.seen], axis=1)[:, -self.k]
        d = sorted((kth_seen - scores[self.rows, self.truth] - f32(1e-4))[reachable])
        biases = [*d[:: max(len(d) // 20, 1)], f32(1e3)]
        best = np.argsort(np.where(self.candidates, -scores, np.inf), kind="stable")[:, : self.k]
        found = (self.case["pairs"][best] == self.case["labels"][:, None]).any(axis=1)
        primitives = {"attr_acc": share(found[:, 0]), "obj_acc": share(found[:, 1])}
        return self.summary(scores, self.candidates, biases, share) | primitives

    def exact(self, threshold):
        scores, candidates = self.case["scores"].astype(np.float64), self.candidates
        if threshold is not None:
            candidates = self.seen | (self.case["feasibility"] >= f32(threshold))
        # An image can only turn where its score crosses one of the other group's k best.
        crossings = {-1e9, 1e9}
        for row, t in zip(scores, self.truth, strict=True):
            others = np.sort(row[candidates & (self.seen != self.seen[t])])[-self.k :]
            crossings.update(row[t] - others if self.seen[t] else others - row[t])
        biases = [(low + high) / 2 for low, high in pairwise(sorted(crossings))]
        return self.summary(scores, candidates, biases, lambda r: Fraction(int(r.sum()), len(r)))

    def search(self, mode):
        unseen = self.case["feasibility"][~self.seen].astype(np.float64)
        best, best_auc = -10, 0
        for threshold in np.linspace(unseen.min(), unseen.max(), 50):
            if (auc := getattr(self, mode)(threshold)["AUC"]) > best_auc:
                best, best_auc = threshold, auc
        return best

    def check(self, result, thresholds=None):
        assert result.thresholds == thresholds
        for mode, metrics in result.metrics.items():
            expected = getattr(self, mode)(thresholds and thresholds[mode])
            assert metrics == pytest.approx({n: float(v) for n, v in expected.items()}, abs=1e-12)


SCORES = {
    "smooth": lambda x: x,
    "tied": lambda x: np.round(x),  # has −0 as well as +0
    "negative": lambda x: x - 4,
    "merged_by_the_bias": lambda x: 1 + 2e-5 * x,
    "coarser_than_the_offset": lambda x: 4096 + 5e-4 * x,
    "constant": lambda x: np.zeros_like(x),
}


def random_case(seed, kind, *, masked, attrs=7, objs=11, images=30, seen=12):
    rng = np.random.default_rng(seed)
    pairs = rng.permutation(list(product(range(attrs), range(objs))))
    train, others = np.split(rng.permutation(len(pairs)), [seen])
    listed = np.concatenate([train[:5], others[:20]])
    truth = rng.choice(listed, images)
    truth[:3] = train[0], others[0], others[-1]  # the last is in no list
    scores = rng.normal(size=(images, len(pairs)))
    scores[np.arange(images), truth] += np.sqrt(2 * np.log(len(pairs))) - 0.5
    case = {
        "pairs": pairs,
        "train_pairs": pairs[train],
        "eval_pairs": pairs[listed],
        "labels": pairs[truth],
        "scores": SCORES[kind](scores).astype(f32),
    }
    if masked:
        case["feasibility"] = rng.normal(0.2, 0.25, len(pairs)).round(2).astype(f32)
        case["feasibility"][listed] += f32(0.2)
        case["feasibility"][train] = 0
    return case


@pytest.fixture(params=["as_shipped", "miniature"])
def sieve(request, monkeypatch):
    """In miniature, a small matrix takes all the paths that a large one does."""
    if request.param == "miniature":
        sizes = {"GROWTH": 3, "FIRST_STAGE": 4, "WORTH_COPYING": 8, "TILE_COPIED": 2}
        for name, size in (sizes | {"TILE_IN_PLACE": 4}).items():
            monkeypatch.setattr(stages, name, size)
        monkeypatch.setattr(shortlists, "TILES_AT_ONCE", 50)


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize("topk", [1, 2, 5, 12])
@pytest.mark.parametrize("world", ["closed", "open"])
def test_unmasked_worlds_match(kind, topk, world, sieve, evaluate):
    case = random_case(topk, kind, masked=False, images=70 if topk < 5 else 20)
    for block in (None, (16, 30)):
        Oracle(case, world, topk).check(evaluate(case, block, world=world, topk=topk))


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize("topk", [1, 3])
@pytest.mark.parametrize("pair", [(0.3, 0.1), (0, 0.45), (-0.1, -10), (5, 5), (1e-60, 0)], ids=str)
def test_given_thresholds_match(kind, topk, pair, sieve, evaluate):
    case = random_case(topk + 10, kind, masked=True)
    thresholds = dict(zip(("standard", "exact"), pair, strict=True))
    result = evaluate(case, (20, 50), world="open", topk=topk, thresholds=thresholds)
    Oracle(case, "open", topk).check(result, thresholds)


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize("topk", [1, 3])
def test_each_mode_searches_its_own_threshold(kind, topk, sieve, evaluate):
    case = random_case(topk + 20, kind, masked=True, images=20)
    oracle = Oracle(case, "open", topk)
    thresholds = {mode: oracle.search(mode) for mode in ("standard", "exact")}
    for block in (None, (9, 40)):
        oracle.check(evaluate(case, block, world="open", topk=topk), thresholds)


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="GPU")),
        pytest.param("mps", marks=pytest.mark.skipif(not torch.mps.is_available(), reason="GPU")),
    ],
)
@pytest.mark.parametrize(("kind", "topk"), [("smooth", 1), ("tied", 2)])
def test_a_wide_matrix_matches(kind, topk, device, evaluate):
    case = random_case(3, kind, masked=True, attrs=61, objs=83, images=12, seen=200)
    oracle = Oracle(case, "open", topk)
    thresholds = {mode: oracle.search(mode) for mode in ("standard", "exact")}
    oracle.check(evaluate(case, device=device, world="open", topk=topk), thresholds)


@pytest.mark.parametrize("kind", SCORES)
def test_breakpoints_and_bias_say_which_images_are_right(kind, evaluate):
    case = random_case(4, kind, masked=False)
    oracle, result = Oracle(case, "closed", 2), evaluate(case, world="closed", topk=2)
    bias = result.bias["exact"]
    right = np.where(result.seen, bias < result.breakpoints, bias > result.breakpoints)
    assert (right == oracle.right(case["scores"].astype(float), oracle.candidates, bias)).all()
    for mode, dtype in (("standard", f32), ("exact", np.float64)):
        biases = [dtype(result.bias[mode])]
        at_bias = oracle.summary(case["scores"].astype(dtype), oracle.candidates, biases, np.mean)
        assert at_bias["H"] == pytest.approx(result.metrics[mode]["H"], abs=1e-6)


@pytest.mark.parametrize("strict", [0.4, 0.6, 0.7])
@pytest.mark.parametrize("topk", [1, 2])
def test_infeasible_pairs_never_hide_a_feasible_rival(strict, topk, sieve, evaluate):
    """The lenient threshold lets columns into the pass that the strict one must not feel."""
    case = random_case(5, "smooth", masked=True, attrs=61, objs=83, images=300)
    case["scores"] -= 3 * case["feasibility"]
    result = evaluate(case, world="open", topk=topk, thresholds={"standard": -10, "exact": strict})
    oracle = Oracle(case, "open", topk)
    feasible = oracle.seen | (case["feasibility"] >= f32(strict))
    for row in np.flatnonzero(result.seen & np.isfinite(result.breakpoints)):
        scores = case["scores"][row].astype(np.float64)
        margins = scores[oracle.truth[row]] - np.sort(scores[feasible & ~oracle.seen])[-topk:]
        assert result.breakpoints[row] in margins
    assert np.isfinite(result.breakpoints[result.seen]).any()

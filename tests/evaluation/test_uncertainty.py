import math

import numpy as np
import pytest

from czsl_bench.evaluation.curves import exact_curve
from czsl_bench.evaluation.uncertainty import _Area, auc_intervals

TRIALS = 1000  # so a share of 95% is measured to about ±1.4 points


def simulate(rng, gap, reachable, sizes, noise=None):
    """Normal breakpoints `gap` apart, of which only some can be right. Return them and the AUC."""
    seen = np.arange(sum(sizes)) < sizes[0]
    normal, uniform = noise or (rng.normal(size=len(seen)), rng.random(len(seen)))
    values = np.where(uniform < reachable, normal + gap * seen, np.where(seen, -np.inf, np.inf))
    return values, seen, reachable**2 * (1 + math.erf(gap / 2)) / 2


@pytest.mark.parametrize("seed", range(20))
def test_a_resamples_area_is_the_exact_curves_with_ties_and_infinities(seed):
    rng = np.random.default_rng(seed)
    seen, unseen = (rng.choice([-np.inf, -1, 0, 0.5, 2, np.inf], size) for size in (9, 7))
    counts = [rng.multinomial(size, np.ones(size) / size) for size in (9, 7)]
    expected = exact_curve(seen.repeat(counts[0]), unseen.repeat(counts[1])).auc
    assert _Area(seen, unseen)(counts[0][None], counts[1][None]) == pytest.approx([expected])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gap", "reachable", "sizes"), [(1.0, 0.5, (150, 300)), (2.0, 0.97, (252, 252))]
)
def test_the_interval_covers_a_known_auc_about_95_times_in_100(gap, reachable, sizes):
    rng, covered = np.random.default_rng(0), 0
    for trial in range(TRIALS):
        values, seen, truth = simulate(rng, gap, reachable, sizes)
        (interval,), _ = auc_intervals([values], seen, resamples=300, seed=trial)
        covered += interval.low <= truth <= interval.high
    assert 0.925 <= covered / TRIALS <= 0.97


@pytest.mark.slow
def test_the_paired_interval_covers_the_difference_and_is_narrower_than_either_run():
    rng, covered, sizes = np.random.default_rng(0), 0, (200, 200)
    for trial in range(TRIALS):
        noise = rng.normal(size=400), rng.random(400)
        (a, seen, truth_a), (b, _, truth_b) = (
            simulate(rng, *model, sizes, noise) for model in [(1.2, 0.8), (1.0, 0.75)]
        )
        each, difference = auc_intervals([a, b], seen, resamples=300, seed=trial)
        covered += difference.low <= truth_a - truth_b <= difference.high
    assert 0.925 <= covered / TRIALS <= 0.97
    assert difference.high - difference.low < min(one.high - one.low for one in each)


def simulate_seeds(rng, gap, num_seeds, seed_spread, seen, difficulty):
    """Return breakpoints [seeds, N], and the AUC over all possible seeds and images.

    Each seed draws its own gap. Half of an image's variance is its `difficulty`, which all seeds
    and methods share, and half is drawn anew for each seed.
    """
    gaps = rng.normal(gap, seed_spread, (num_seeds, 1))
    noise = (difficulty + rng.normal(size=(num_seeds, len(seen)))) / math.sqrt(2)
    return noise + gaps * seen, (1 + math.erf(gap / math.sqrt(2 * (2 + seed_spread**2)))) / 2


def seed_coverage(num_seeds, seed_spread, trials):
    """Return how often the intervals of one method, and of a difference, hold the true value."""
    rng, seen, covered = np.random.default_rng(0), np.arange(200) < 100, np.zeros(2)
    for trial in range(trials):
        difficulty = rng.normal(size=len(seen))
        a, true_a = simulate_seeds(rng, 0.5, num_seeds, seed_spread, seen, difficulty)
        b, true_b = simulate_seeds(rng, 0.3, num_seeds, seed_spread, seen, difficulty)
        (first, _), difference = auc_intervals([a, b], seen, resamples=200, seed=trial)
        covered[0] += first.low <= true_a <= first.high
        covered[1] += difference.low <= true_a - true_b <= difference.high
    return covered / trials


@pytest.mark.slow
def test_the_interval_of_several_seeds_covers_their_spread_and_that_of_one_does_not():
    one_method, difference = seed_coverage(num_seeds=5, seed_spread=0.5, trials=300)
    assert 0.93 <= one_method <= 0.99
    assert 0.93 <= difference <= 0.995
    assert seed_coverage(num_seeds=1, seed_spread=0.5, trials=100).max() < 0.6


def test_where_only_seeds_vary_the_interval_is_students():
    """All images of a seed are alike here, so the seeds' AUCs are exactly 1 or 0."""
    seen = np.array([True, False])
    values = np.array([[1.0, 0.0]] * 5 + [[0.0, 1.0]] * 5)
    (interval,), _ = auc_intervals([values], seen)
    half_width = 2.262 / 6  # Student's t with 9 degrees of freedom, times the standard error
    assert interval == pytest.approx((0.5, 0.5 - half_width, 0.5 + half_width), abs=0.01)


def test_equal_seeds_give_the_interval_of_one():
    values, seen, _ = simulate(np.random.default_rng(0), 1.0, 0.8, (30, 30))
    (one,), _ = auc_intervals([values], seen)
    (three,), _ = auc_intervals([np.tile(values, (3, 1))], seen)
    assert three == pytest.approx(one, abs=1e-3)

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

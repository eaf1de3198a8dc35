"""Bootstrap intervals for the `exact` AUC, from each image's breakpoint."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 2000
LEVEL = 0.95
_CELLS = 2**21  # resamples × images held at once


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def auc_intervals(
    breakpoints: Sequence[np.ndarray], seen: np.ndarray, resamples: int = RESAMPLES, seed: int = 0
) -> tuple[list[Interval], Interval]:
    """Return each model's AUC on the same images [N], and the first's minus the last's.

    Seen and unseen images are resampled apart, and every model gets the same resamples.
    """
    sizes = int(seen.sum()), int((~seen).sum())
    models = [_Area(each[seen], each[~seen]) for each in breakpoints]
    values = [model(np.ones((1, sizes[0])), np.ones((1, sizes[1])))[0] for model in models]
    rng, step, rounds = np.random.default_rng(seed), max(_CELLS // len(seen), 1), []
    for start in range(0, resamples, step):
        counts = [_counts(rng, min(step, resamples - start), size) for size in sizes]
        rounds.append([model(*counts) for model in models])
    areas = np.concatenate(rounds, axis=1)
    intervals = [_interval(value, drawn) for value, drawn in zip(values, areas, strict=True)]
    return intervals, _interval(values[0] - values[-1], areas[0] - areas[-1])


class _Area:
    """The area under `exact_curve`, for images that each count some number of times.

    Where an unseen image turns right, the curve gains a strip as high as the share of seen images
    that are still right, with ties at half. One that is always or never right adds no strip.
    """

    def __init__(self, seen: np.ndarray, unseen: np.ndarray) -> None:
        self.order, self.turns = np.argsort(seen), np.isfinite(unseen)
        self.below = np.searchsorted(seen[self.order], unseen, side="left")
        self.up_to = np.searchsorted(seen[self.order], unseen, side="right")

    def __call__(self, seen_counts: np.ndarray, unseen_counts: np.ndarray) -> np.ndarray:
        lost = np.pad(seen_counts[:, self.order].cumsum(axis=1), ((0, 0), (1, 0)))
        heights = 1 - (lost[:, self.below] + lost[:, self.up_to]) / (2 * len(self.order))
        return (heights * self.turns * unseen_counts).mean(axis=1)


def _counts(rng: np.random.Generator, resamples: int, size: int) -> np.ndarray:
    """Return how often each of `size` images is drawn, [resamples, size]."""
    drawn = rng.integers(size, size=(resamples, size)) + size * np.arange(resamples)[:, None]
    return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)


def _interval(value: float, drawn: np.ndarray) -> Interval:
    low, high = np.quantile(drawn, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return Interval(float(value), float(low), float(high))

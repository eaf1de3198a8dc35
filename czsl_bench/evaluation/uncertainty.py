"""Intervals for the `exact` AUC, from each image's breakpoint under each seed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 2000
LEVEL = 0.95
_SEED_DRAWS = 50  # for each resample of the images, since Student's t has long tails
_CELLS = 2**21  # resamples × images held at once


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def auc_intervals(
    breakpoints: Sequence[np.ndarray], seen: np.ndarray, resamples: int = RESAMPLES, seed: int = 0
) -> tuple[list[Interval], Interval]:
    """Return each model's AUC on the same images, and the first's minus the last's.

    A model is its breakpoints, [N] or [seeds, N], and its AUC is the mean over its seeds. Seen and
    unseen images are resampled apart, and every model and seed gets the same resamples. With
    several seeds, the error of their mean is added to each resample, drawn from Student's t.
    """
    models = [[_Area(row[seen], row[~seen]) for row in np.atleast_2d(each)] for each in breakpoints]
    sizes = int(seen.sum()), int((~seen).sum())
    rng, step, rounds = np.random.default_rng(seed), max(_CELLS // len(seen), 1), []
    for start in range(0, resamples, step):
        counts = [_counts(rng, min(step, resamples - start), size) for size in sizes]
        rounds.append([np.mean([area(*counts) for area in model], axis=0) for model in models])

    once_each = [np.ones((1, size)) for size in sizes]
    means, draws = [], []
    for model, resampled in zip(models, np.concatenate(rounds, axis=1), strict=True):
        aucs = np.concatenate([area(*once_each) for area in model])
        means.append(aucs.mean())
        draws.append(resampled + _errors_of_the_mean(rng, aucs, resamples))
    intervals = [_interval(mean, drawn, 0) for mean, drawn in zip(means, draws, strict=True)]
    return intervals, _interval(means[0] - means[-1], draws[0] - draws[-1], -1)


def _errors_of_the_mean(rng: np.random.Generator, aucs: np.ndarray, resamples: int) -> np.ndarray:
    """Draw how far the mean of these seeds may lie from the mean over all seeds."""
    if len(aucs) == 1:
        return np.zeros(resamples)
    standard_error = aucs.std(ddof=1) / np.sqrt(len(aucs))
    return standard_error * rng.standard_t(len(aucs) - 1, (_SEED_DRAWS, resamples))


class _Area:
    """Computes the area under `exact_curve` when each image counts a given number of times.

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


def _interval(value: float, drawn: np.ndarray, least: float) -> Interval:
    low, high = np.quantile(drawn, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).clip(least, 1)
    return Interval(float(value), float(low), float(high))

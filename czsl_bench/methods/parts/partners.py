"""Finds training images that share a primitive with a given one."""

import numpy as np

from czsl_bench.api import Task

ATTR, OBJ = 0, 1  # the columns of a pair


class PartnerIndex:
    """Groups the training images by pair. A pair is given as its row in `task.seen_pairs`."""

    def __init__(self, task: Task) -> None:
        self.pairs: np.ndarray = task.seen_pairs.numpy()
        self.pair_of: np.ndarray = task.train_seen_idx.numpy()  # each training image's pair
        self.counts = np.bincount(self.pair_of, minlength=len(self.pairs))
        self.images = np.split(np.argsort(self.pair_of, kind="stable"), self.counts.cumsum()[:-1])
        self._neighbours: dict[tuple[int, int], np.ndarray] = {}

    def neighbours(self, pair: int, shared: int) -> np.ndarray:
        """Return, in ascending order, the other pairs that share a primitive with `pair`.

        `shared` is ATTR or OBJ. Pairs without training images are left out.
        """
        if (pair, shared) not in self._neighbours:
            shares = self.pairs[:, shared] == self.pairs[pair, shared]
            found = np.flatnonzero(shares & (self.counts > 0))
            self._neighbours[pair, shared] = found[found != pair]
        return self._neighbours[pair, shared]

    def image_of(self, pair: int, rng: np.random.Generator, other_than: int = -1) -> int:
        """Draw one of a pair's images uniformly, avoiding `other_than` if there is another."""
        images = self.images[pair]
        if other_than >= 0 and len(images) > 1:
            images = images[images != other_than]
        return int(images[rng.integers(len(images))])

    def image_among(self, pairs: np.ndarray, rng: np.random.Generator) -> int:
        """Draw uniformly from all the images of several pairs."""
        return self.image_of(WeightedChoice(pairs, self.counts[pairs]).draw(rng), rng)


class WeightedChoice:
    """Draws as `rng.choice(items, p=…)` does, without checking the weights again at each draw."""

    def __init__(self, items: np.ndarray, weights: np.ndarray) -> None:
        cumulative = (weights / weights.sum()).cumsum()
        self.items, self.cumulative = items, cumulative / cumulative[-1]

    def draw(self, rng: np.random.Generator) -> int:
        return self.items[self.cumulative.searchsorted(rng.random(), side="right")]

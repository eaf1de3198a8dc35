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

    def neighbours(self, pair: int, shared: int) -> np.ndarray:
        """Return, in ascending order, the other pairs that share a primitive with `pair`.

        `shared` is ATTR or OBJ. Pairs without training images are left out.
        """
        found = np.flatnonzero(
            (self.pairs[:, shared] == self.pairs[pair, shared]) & (self.counts > 0)
        )
        return found[found != pair]

    def image_of(self, pair: int, rng: np.random.Generator, other_than: int = -1) -> int:
        """Draw one of a pair's images uniformly, avoiding `other_than` if there is another."""
        images = self.images[pair]
        return int(rng.choice(images[images != other_than] if len(images) > 1 else images))

    def image_among(self, pairs: np.ndarray, rng: np.random.Generator) -> int:
        """Draw uniformly from all the images of several pairs."""
        return self.image_of(
            rng.choice(pairs, p=self.counts[pairs] / self.counts[pairs].sum()), rng
        )

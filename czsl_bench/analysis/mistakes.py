"""Counts the test images that runs get wrong, by attribute, object and pair.

With several seeds, a count is the mean over the seeds.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from czsl_bench.analysis.experiments import Seeds
from czsl_bench.analysis.seeds import PerImage, per_image_results
from czsl_bench.errors import ConfigError

CONFUSIONS_SHOWN = 3


class Mistakes:
    """Which test images each seed of one experiment gets wrong, at its own bias."""

    def __init__(self, images: Sequence[PerImage], biases: Sequence[float]) -> None:
        first = images[0]
        self.labels, self.seen = first["labels"], first["seen"]
        self.vocabularies = first["attrs"], first["objs"]
        breakpoints = np.stack([each["breakpoints"] for each in images])
        bias = np.array(biases)[:, None]
        self.right = np.where(self.seen, breakpoints > bias, breakpoints < bias)  # [seeds, N]
        self.predicted = None  # older runs did not save their predictions
        if all("predicted" in each for each in images):
            self.predicted = np.stack([each["predicted"] for each in images])  # [seeds, N, 2]

    @classmethod
    def of(cls, seeds: Seeds, images: Sequence[PerImage], world: str) -> Self | None:
        """Return None for outside scores without validation's, which have no bias to count at."""
        if not all(getattr(run.record.selection, world) for run in seeds):
            return None
        return cls(images, [run.bias(world) for run in seeds])

    def accuracy(self) -> dict[str, list[dict[str, Any]]]:
        """Return, for each tested attribute and object, the share of its images that are right."""
        return {"attributes": self._accuracy(0), "objects": self._accuracy(1)}

    def _accuracy(self, axis: int) -> list[dict[str, Any]]:
        true = self.labels[:, axis]
        return [
            {
                "name": str(self.vocabularies[axis][idx]),
                "images": int((true == idx).sum()),
                "unseen_images": int((true[~self.seen] == idx).sum()),
                "accuracy": float(self.right[:, true == idx].mean()),
            }
            for idx in np.unique(true)
        ]

    def worst(self, top: int) -> dict[str, list[dict[str, Any]]]:
        """Return the `top` attributes and objects that have the most wrong images."""
        return {"attributes": self._worst(0, top), "objects": self._worst(1, top)}

    def _worst(self, axis: int, top: int) -> list[dict[str, Any]]:
        names, true = self.vocabularies[axis], self.labels[:, axis]
        wrong_counts = np.bincount(true, weights=(~self.right).sum(axis=0))
        found = []
        for idx in np.argsort(-wrong_counts, kind="stable")[:top]:
            if not wrong_counts[idx]:
                break
            own = true == idx
            wrong = ~self.right[:, own]
            row: dict[str, Any] = {
                "name": str(names[idx]),
                "images": int(own.sum()),
                "pair_error": float(wrong.mean()),
                "own_error": None,
                "confused_with": None,
            }
            if self.predicted is not None:
                predicted = self.predicted[:, own, axis][wrong]
                shares = np.bincount(predicted[predicted != idx]) / wrong.size
                row["own_error"] = float(shares.sum())
                row["confused_with"] = [
                    {"name": str(names[other]), "share": float(shares[other])}
                    for other in np.argsort(-shares, kind="stable")[:CONFUSIONS_SHOWN]
                    if shares[other]
                ]
            found.append(row)
        return found

    def gaps(self, other: "Mistakes", top: int) -> dict[str, list[dict[str, Any]]]:
        """Return the `top` attributes, objects and pairs in which one of the two leads most."""
        attrs = self.vocabularies[0][self.labels[:, 0]]
        objs = self.vocabularies[1][self.labels[:, 1]]
        pairs = np.char.add(np.char.add(attrs, " "), objs)
        seen_pairs = set(pairs[self.seen].tolist())
        pair_gaps = self._gaps(other, pairs, top)
        return {
            "attributes": self._gaps(other, attrs, top),
            "objects": self._gaps(other, objs, top),
            "pairs": [{**gap, "seen": gap["name"] in seen_pairs} for gap in pair_gaps],
        }

    def _gaps(self, other: "Mistakes", names: np.ndarray, top: int) -> list[dict[str, Any]]:
        """Rank by images and not by accuracy, which would put groups of one image first."""
        groups, group_idx, sizes = np.unique(names, return_inverse=True, return_counts=True)
        first, second = (
            np.bincount(group_idx, weights=right.sum(axis=0)) / len(right)
            for right in (self.right, other.right)
        )
        leads = first - second
        one_seed_each = len(self.right) == len(other.right) == 1
        return [
            {
                "name": str(groups[i]),
                "images": int(sizes[i]),
                "accuracy": [float(first[i] / sizes[i]), float(second[i] / sizes[i])],
                "lead": int(leads[i]) if one_seed_each else float(leads[i]),
            }
            for i in np.argsort(-abs(leads), kind="stable")[:top]
            if leads[i]
        ]


def mistakes_of(experiments: Sequence[Seeds], world: str) -> list[Mistakes]:
    """Return each experiment's mistakes, and refuse one that has no bias to count them at."""
    found = []
    for seeds, images in zip(experiments, per_image_results(experiments, world), strict=True):
        if (mistakes := Mistakes.of(seeds, images, world)) is None:
            raise ConfigError(
                f"{seeds[0].record.method} has no validation scores, so no bias at which an image "
                "is right or wrong. Repeat its `score` command with --val."
            )
        found.append(mistakes)
    return found

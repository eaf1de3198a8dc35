"""Counts the test images that runs get wrong, by attribute, object and pair.

With several seeds, a count is the mean over the seeds.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from czsl_bench.analysis.seeds import PerImage

CONFUSIONS_SHOWN = 3


class Mistakes:
    """Which test images each seed of one experiment gets wrong, at its own bias."""

    def __init__(self, images: Sequence[PerImage], biases: Sequence[float]) -> None:
        first = images[0]
        self._labels, self._seen = first["labels"], first["seen"]
        self._vocabularies = first["attrs"], first["objs"]
        breakpoints = np.stack([each["breakpoints"] for each in images])
        bias = np.array(biases)[:, None]
        self._right = np.where(self._seen, breakpoints > bias, breakpoints < bias)  # [seeds, N]
        self._predicted = None  # older runs did not save their predictions
        if all("predicted" in each for each in images):
            self._predicted = np.stack([each["predicted"] for each in images])  # [seeds, N, 2]

    def worst(self, top: int) -> dict[str, list[dict[str, Any]]]:
        """Return the `top` attributes and objects that have the most wrong images."""
        return {"attributes": self._worst(0, top), "objects": self._worst(1, top)}

    def _worst(self, axis: int, top: int) -> list[dict[str, Any]]:
        names, true = self._vocabularies[axis], self._labels[:, axis]
        wrong_counts = np.bincount(true, weights=(~self._right).sum(axis=0))
        found = []
        for idx in np.argsort(-wrong_counts, kind="stable")[:top]:
            if not wrong_counts[idx]:
                break
            own = true == idx
            wrong = ~self._right[:, own]
            row: dict[str, Any] = {
                "name": str(names[idx]),
                "images": int(own.sum()),
                "pair_error": float(wrong.mean()),
                "own_error": None,
                "confused_with": None,
            }
            if self._predicted is not None:
                predicted = self._predicted[:, own, axis][wrong]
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
        attrs = self._vocabularies[0][self._labels[:, 0]]
        objs = self._vocabularies[1][self._labels[:, 1]]
        pairs = np.char.add(np.char.add(attrs, " "), objs)
        seen_pairs = set(pairs[self._seen].tolist())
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
            for right in (self._right, other._right)
        )
        leads = first - second
        one_seed_each = len(self._right) == len(other._right) == 1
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

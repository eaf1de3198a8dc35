"""Matches a score file's pairs and labels to a dataset's, and names the first difference."""

from itertools import product

import numpy as np
from torch import Tensor

from czsl_bench.data.layout import Dataset, Pair, Split
from czsl_bench.errors import DataError
from czsl_bench.evaluation.npz import ScoreFile


def require_match(file: ScoreFile, dataset: Dataset, split: Split, world: str) -> None:
    """Pairs are compared by name, so the file may order its vocabularies and columns freely."""
    seen = set(_named(dataset, dataset.train.pairs))
    listed = seen | set(_named(dataset, split.pairs))
    every = set(product(dataset.attrs, dataset.objs))
    columns = set(file.named("pairs"))
    needed = every if world == "open" else listed
    difference = (
        _pair_difference("train_pairs", set(file.named("train_pairs")), seen, "the seen pairs")
        or _pair_difference(
            "eval_pairs", seen | set(file.named("eval_pairs")), listed, f"the {split.name} pairs"
        )
        or _pair_difference("pairs", columns - every, set(), "the open world's pairs")
        or _pair_difference("pairs", columns & needed, needed, f"the {world} world's pairs")
        or _label_difference(file.named("labels"), _named(dataset, split.labels), split)
    )
    if difference:
        raise DataError(
            f"{file.path} does not match the {split.name} split of {dataset.name}: {difference}. "
            "Export the scores of that split, with its images in the order of the dataset's "
            "records, or name the dataset that they were made on."
        )


def dataset_indices(pairs: np.ndarray, file: ScoreFile, dataset: Dataset) -> np.ndarray:
    """Turn pairs [..., 2] of a matching file's indices into those of the dataset."""
    attr_idx = _positions(file.attrs, dataset.attrs)[pairs[..., 0]]
    obj_idx = _positions(file.objs, dataset.objs)[pairs[..., 1]]
    return np.stack([attr_idx, obj_idx], axis=-1)


def _positions(names: list[str], vocabulary: tuple[str, ...]) -> np.ndarray:
    position = {name: i for i, name in enumerate(vocabulary)}
    return np.array([position.get(name, -1) for name in names])  # a file may list unused names


def _named(dataset: Dataset, pairs: Tensor) -> list[Pair]:
    return [(dataset.attrs[attr], dataset.objs[obj]) for attr, obj in pairs.tolist()]


def _pair_difference(array: str, given: set[Pair], expected: set[Pair], what: str) -> str | None:
    if extra := given - expected:
        return f"`{array}` has {' '.join(min(extra))!r}, which is not one of {what}"
    if missing := expected - given:
        return f"`{array}` lacks {' '.join(min(missing))!r}, which is one of {what}"
    return None


def _label_difference(given: list[Pair], expected: list[Pair], split: Split) -> str | None:
    differences = []
    if len(given) != len(expected):
        differences.append(f"it has {len(given)} labels for {len(expected)} images")
    for row, (label, true) in enumerate(zip(given, expected, strict=False)):
        if label != true:
            differences.append(
                f"row {row} of `labels` is {' '.join(label)!r}, "
                f"but the image {split.images[row]} is {' '.join(true)!r}"
            )
            break
    if differences and sorted(given) == sorted(expected):
        differences.append("the labels are the same ones in another order, as after a shuffle")
    return "; ".join(differences) or None

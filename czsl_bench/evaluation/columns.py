"""Matches a split's pair lists and labels to the columns of the score matrix."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from czsl_bench.config import MAX_TOPK, WORLDS, require
from czsl_bench.errors import ConfigError, DataError


@dataclass(frozen=True)
class SplitColumns:
    """Which columns are seen pairs, which are candidates, and which is each image's label."""

    pairs: np.ndarray  # [P, 2] as (attr, obj)
    seen_mask: np.ndarray  # [P]
    candidate_mask: np.ndarray  # [P]
    true_columns: np.ndarray  # [N]
    topk: int

    @property
    def seen_images(self) -> np.ndarray:
        return self.seen_mask[self.true_columns]


def check_options(world: str, topk: int) -> None:
    if world not in WORLDS:
        raise ConfigError(f"Unknown world {world!r}. Choose closed or open.")
    if isinstance(topk, bool) or not isinstance(topk, int | np.integer) or topk < 1:
        raise ConfigError(f"Top-k is {topk!r}. Give a whole number of 1 or more.")
    require(topk <= MAX_TOPK, "topk", topk, f"{MAX_TOPK} or less")


def match_columns(
    pairs: Tensor, train_pairs: Tensor, eval_pairs: Tensor, labels: Tensor, world: str, topk: int
) -> SplitColumns:
    """Match the pair lists to the columns, and refuse a split that has no seen/unseen curve."""
    check_options(world, topk)
    columns = _ColumnLookup(_as_pairs(pairs, "pairs"))
    seen_mask = np.zeros(len(columns.pairs), bool)
    seen_mask[columns.find(train_pairs, "train_pairs")] = True
    candidate_mask = seen_mask | (world == "open")
    candidate_mask[columns.find(eval_pairs, "eval_pairs")] = True
    true_columns = columns.find(labels, "labels")
    split = SplitColumns(columns.pairs, seen_mask, candidate_mask, true_columns, int(topk))

    seen = split.seen_images
    if seen.all() or not seen.any():
        raise DataError(
            f"The split has no {'unseen' if seen.all() else 'seen'} images, so it has no "
            "seen/unseen curve. Evaluate images of training pairs and of other pairs together."
        )
    if topk > seen_mask.sum():
        raise ConfigError(
            f"Top-k is {topk}, but there are only {seen_mask.sum()} seen pairs. Lower it."
        )
    return split


def _as_pairs(values: Tensor, name: str) -> np.ndarray:
    tensor = torch.as_tensor(values)
    if tensor.numel() == 0:
        raise DataError(f"`{name}` is empty. Give it one (attribute, object) a row.")
    whole = not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)
    if tensor.ndim != 2 or tensor.shape[1] != 2 or not whole:
        raise DataError(
            f"`{name}` is {tensor.dtype} of shape {tuple(tensor.shape)}. "
            "Give integers of shape [n, 2], one (attribute index, object index) a row."
        )
    array = tensor.cpu().numpy().astype(np.int64)
    if array.min() < 0 or array.max() >= 2**31:
        raise DataError(
            f"`{name}` has indices from {array.min()} to {array.max()}. "
            "Give positions in the vocabularies, counting from 0."
        )
    return array


class _ColumnLookup:
    """Looks up the column of a pair."""

    def __init__(self, pairs: np.ndarray) -> None:
        self.pairs = pairs
        ids = self._ids(pairs)
        self._order = np.argsort(ids, kind="stable")
        self._sorted_ids = ids[self._order]
        repeats = np.flatnonzero(np.diff(self._sorted_ids) == 0)
        if len(repeats):
            first, second = self._order[repeats[0] : repeats[0] + 2]
            raise DataError(
                f"Columns {first} and {second} are both the pair {tuple(pairs[first].tolist())}. "
                "List each pair once in `pairs`."
            )

    @staticmethod
    def _ids(pairs: np.ndarray) -> np.ndarray:
        return (pairs[:, 0] << 32) | pairs[:, 1]

    def find(self, values: Tensor, name: str) -> np.ndarray:
        wanted = _as_pairs(values, name)
        ids = self._ids(wanted)
        positions = np.searchsorted(self._sorted_ids, ids).clip(max=len(self.pairs) - 1)
        missing = np.flatnonzero(self._sorted_ids[positions] != ids)
        if len(missing):
            raise DataError(
                f"Row {missing[0]} of `{name}`, the pair {tuple(wanted[missing[0]].tolist())}, "
                f"has no column ({len(missing)} such in all). Add it to `pairs` and score it."
            )
        return self._order[positions]

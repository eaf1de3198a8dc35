"""Cuts a block's columns into tiles, and decides in which order the tiles are read.

A score matters only if it is in the top k of the columns that are at least as feasible as its own.
So the few most feasible columns are read first. Their k-th best score is a lower bound that almost
no later tile reaches. The order depends on no score, so it is computed once for a range of columns.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from czsl_bench.evaluation.masks import SEEN

GROWTH = 24  # a subset has about this many times the columns of the one before
FIRST_SUBSET_SIZE = 64  # this many columns are cheap to read with no lower bound
ALWAYS_COPIED = 4096  # a subset of up to this many columns is copied out of the block
VIEW_TILE_WIDTH = 64
COPY_TILE_WIDTH = 32  # a maximum over fewer columns does not vectorise


@dataclass(frozen=True)
class ColumnSubset:
    """Columns of a block that are read together, as T tiles of W ascending columns."""

    columns: np.ndarray  # [T, W], counted from the first column of the whole matrix
    member_mask: np.ndarray  # [T, W]; false for padding and for the columns of other subsets
    highest_group: int
    single_group: bool  # every column of the tiles is a member, and is in `highest_group`
    is_view: bool  # the tiles are a view of the block, and not a copy of some columns

    @property
    def bounding_groups(self) -> slice:
        """The groups that are candidates under every mask that keeps any of these columns."""
        if self.highest_group == SEEN:
            return slice(SEEN, SEEN + 1)
        return slice(self.highest_group, None)


class Tiling:
    """Subsets that hold each candidate column once. `groups` is [C], from column `start` on."""

    def __init__(self, groups: np.ndarray, start: int, device: torch.device) -> None:
        self._subsets = list(_subsets(groups, start))
        copied = [subset.columns.ravel() - start for subset in self._subsets if not subset.is_view]
        self._index = torch.from_numpy(np.concatenate([np.zeros(0, np.int64), *copied])).to(device)

    def split(self, scores: Tensor) -> Iterator[tuple[ColumnSubset, Tensor]]:
        """Yield each subset with its [B, T, W] part of a [B, C] block."""
        # One gather serves all subsets, because a gather reads most of the block's memory.
        copied = scores.gather(1, self._index.expand(len(scores), -1))
        for subset in self._subsets:
            size, width = subset.columns.size, subset.columns.shape[1]
            if subset.is_view:
                yield subset, scores[:, :size].unflatten(1, (-1, width))
            else:
                yield subset, copied[:, :size].unflatten(1, (-1, width))
                copied = copied[:, size:]


def _subsets(groups: np.ndarray, start: int) -> Iterator[ColumnSubset]:
    # The shuffle spreads the first subsets over both sides of any true column.
    shuffled = np.random.default_rng(0).permutation(len(groups))
    by_group = shuffled[np.argsort(-groups[shuffled], kind="stable")]
    seen, unseen = by_group[groups[by_group] == SEEN], by_group[groups[by_group] > SEEN]
    for columns in (seen, unseen):
        for members in np.split(columns, _split_points(groups[columns])):
            member_mask = np.zeros(len(groups), bool)
            member_mask[members] = True
            if len(members) > max(ALWAYS_COPIED, len(groups) // 4):
                end = len(groups) - len(groups) % VIEW_TILE_WIDTH
                yield _as_view(member_mask[:end].copy(), int(groups[members[0]]), start)
                member_mask[:end] = False
            if member_mask.any():
                yield _as_copy(np.flatnonzero(member_mask), groups, start)


def _split_points(groups: np.ndarray) -> list[int]:
    """Return where to split columns of these descending groups into subsets of growing size."""
    points, size = [], len(groups)
    # A first subset of a single group gets a lower bound from its own tiles, so it may be larger.
    while size > FIRST_SUBSET_SIZE and (size > ALWAYS_COPIED or groups[0] != groups[size - 1]):
        size = max(size // GROWTH, FIRST_SUBSET_SIZE // 2)
        points.append(size)
    return points[::-1]


def _as_view(member_mask: np.ndarray, highest_group: int, start: int) -> ColumnSubset:
    columns = np.arange(start, start + len(member_mask)).reshape(-1, VIEW_TILE_WIDTH)
    member_mask = member_mask.reshape(columns.shape)
    return ColumnSubset(columns, member_mask, highest_group, single_group=False, is_view=True)


def _as_copy(members: np.ndarray, groups: np.ndarray, start: int) -> ColumnSubset:
    padded = np.pad(members, (0, -len(members) % COPY_TILE_WIDTH), mode="edge")
    columns = padded.reshape(-1, COPY_TILE_WIDTH)
    member_mask = (np.arange(columns.size) < len(members)).reshape(columns.shape)
    highest_group = int(groups[members].max())
    single_group = bool(groups[members].min() == highest_group)
    return ColumnSubset(columns + start, member_mask, highest_group, single_group, is_view=False)

"""The order in which a range of columns is sifted. It depends on no score, so it is made once.

A score matters only if it is among the k best at its own level or above. The few columns of the
highest levels therefore go first: they set a floor that almost none of the others reach.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from czsl_bench.evaluation.masks import SEEN

GROWTH = 24  # a stage has about this many times the columns of the one before
FIRST_STAGE = 64  # columns that are few enough to be taken with no floor
WORTH_COPYING = 4096  # a stage with no more columns than this is copied out of the block
TILE_IN_PLACE = 64
TILE_COPIED = 32  # a maximum over fewer does not vectorise


@dataclass(frozen=True)
class Stage:
    """Some columns of a block, in T tiles of W ascending columns."""

    columns: np.ndarray  # [T, W], counted from the first column of the whole matrix
    member_mask: np.ndarray  # [T, W]; false for padding and for the columns of other stages
    top_group: int
    uniform: bool  # the tiles hold nothing but members of `top_group`
    in_place: bool  # the tiles are the block itself, not a copy of some columns

    @property
    def floor_groups(self) -> slice:
        """The groups whose entries compete wherever any member does."""
        return slice(SEEN, SEEN + 1) if self.top_group == SEEN else slice(self.top_group, None)


class Plan:
    """Stages that cover each competing column once; `groups` is [C], from column `start` on."""

    def __init__(self, groups: np.ndarray, start: int, device: torch.device) -> None:
        self._stages = list(_stages(groups, start))
        copied = [stage.columns.ravel() - start for stage in self._stages if not stage.in_place]
        self._index = torch.from_numpy(np.concatenate([np.zeros(0, np.int64), *copied])).to(device)

    def tiles(self, scores: Tensor) -> Iterator[tuple[Stage, Tensor]]:
        """Yield each stage with its [B, T, W] part of a [B, C] block."""
        # One gather for all stages, as each costs a trip through most of the block's memory.
        copied = scores.gather(1, self._index.expand(len(scores), -1))
        for stage in self._stages:
            size, width = stage.columns.size, stage.columns.shape[1]
            if stage.in_place:
                yield stage, scores[:, :size].unflatten(1, (-1, width))
            else:
                yield stage, copied[:, :size].unflatten(1, (-1, width))
                copied = copied[:, size:]


def _stages(groups: np.ndarray, start: int) -> Iterator[Stage]:
    # Shuffling spreads the early stages over both sides of any true column.
    shuffled = np.random.default_rng(0).permutation(len(groups))
    by_level = shuffled[np.argsort(-groups[shuffled], kind="stable")]
    for chain in (by_level[groups[by_level] == SEEN], by_level[groups[by_level] > SEEN]):
        for part in np.split(chain, _cuts(groups[chain])):
            member_mask = np.zeros(len(groups), bool)
            member_mask[part] = True
            if len(part) > max(WORTH_COPYING, len(groups) // 4):
                whole = len(groups) - len(groups) % TILE_IN_PLACE
                yield _in_place(member_mask[:whole].copy(), int(groups[part[0]]), start)
                member_mask[:whole] = False
            if member_mask.any():
                yield _copied(np.flatnonzero(member_mask), groups, start)


def _cuts(levels: np.ndarray) -> list[int]:
    """Return where to split columns of these descending levels."""
    cuts, size = [], len(levels)
    # A first stage of one level finds its own floor, and so may be larger.
    while size > FIRST_STAGE and (size > WORTH_COPYING or levels[0] != levels[size - 1]):
        size = max(size // GROWTH, FIRST_STAGE // 2)
        cuts.append(size)
    return cuts[::-1]


def _in_place(member_mask: np.ndarray, top_group: int, start: int) -> Stage:
    columns = np.arange(start, start + len(member_mask)).reshape(-1, TILE_IN_PLACE)
    member_mask = member_mask.reshape(columns.shape)
    return Stage(columns, member_mask, top_group, uniform=False, in_place=True)


def _copied(places: np.ndarray, groups: np.ndarray, start: int) -> Stage:
    tiles = np.pad(places, (0, -len(places) % TILE_COPIED), mode="edge").reshape(-1, TILE_COPIED)
    member_mask = (np.arange(tiles.size) < len(places)).reshape(tiles.shape)
    top_group = int(groups[places].max())
    uniform = bool(groups[places].min() == top_group)
    return Stage(tiles + start, member_mask, top_group, uniform, in_place=False)

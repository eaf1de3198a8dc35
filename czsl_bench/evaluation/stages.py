"""The order in which a range of columns is sifted. It depends on no score, so it is made once.

A score matters only if it is among the k best at its own level or above. The few columns of the
highest levels therefore go first: they set a floor that almost none of the others reach.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from czsl_bench.evaluation.masks import SEEN

GROWTH = 24  # a stage has about this many times the columns of the one before
FIRST_STAGE = 48  # columns that are few enough to be taken with no floor
WORTH_COPYING = 4096  # a stage with no more columns than this is copied out of the block
TILE_IN_PLACE = 32
TILE_COPIED = 16


@dataclass(frozen=True)
class Stage:
    """Some columns of a block, in T tiles of W ascending columns."""

    columns: np.ndarray  # [T, W], counted from the first column of the whole matrix
    member_mask: np.ndarray  # [T, W]; false for padding and for the columns of other stages
    floor_groups: slice  # the groups whose entries compete wherever any member does
    uniform: bool  # every tile holds members only, all of one group
    index: Tensor | None  # [W * T] places in the block; None if the tiles are the block itself

    def tiles(self, scores: Tensor) -> Tensor:
        """Return the [B, T, W] scores of these columns."""
        count, width = self.columns.shape
        if self.index is None:
            return scores.unfold(1, width, width)
        # With T innermost, the maximum over a narrow W still vectorises.
        return scores.gather(1, self.index.expand(len(scores), -1)).view(-1, width, count).mT


def plan_stages(groups: np.ndarray, start: int, device: torch.device) -> list[Stage]:
    """Cover each competing column of a block once; `groups` is [C], from column `start` on."""
    # Shuffling spreads the early stages over both sides of any true column.
    shuffled = np.random.default_rng(0).permutation(len(groups))
    by_level = shuffled[np.argsort(-groups[shuffled], kind="stable")]
    stages = []
    for chain in (by_level[groups[by_level] == SEEN], by_level[groups[by_level] > SEEN]):
        for part in np.split(chain, _cuts(groups[chain])):
            member_mask = np.zeros(len(groups), bool)
            member_mask[part] = True
            if len(part) > max(WORTH_COPYING, len(groups) // 4):
                whole = len(groups) - len(groups) % TILE_IN_PLACE
                stages.append(_in_place(member_mask[:whole].copy(), groups[part[0]], start))
                member_mask[:whole] = False
            if member_mask.any():
                stages.append(_copied(np.flatnonzero(member_mask), groups, start, device))
    return stages


def _cuts(levels: np.ndarray) -> list[int]:
    """Return where to split columns of these descending levels."""
    cuts, size = [], len(levels)
    # A first stage of one level finds its own floor, and so may be larger.
    while size > FIRST_STAGE and (size > WORTH_COPYING or levels[0] != levels[size - 1]):
        size = max(size // GROWTH, FIRST_STAGE // 2)
        cuts.append(size)
    return cuts[::-1]


def _floor_groups(top_group: int) -> slice:
    return slice(SEEN, SEEN + 1) if top_group == SEEN else slice(int(top_group), None)


def _in_place(member_mask: np.ndarray, top_group: int, start: int) -> Stage:
    columns = np.arange(start, start + len(member_mask)).reshape(-1, TILE_IN_PLACE)
    return Stage(columns, member_mask.reshape(columns.shape), _floor_groups(top_group), False, None)


def _copied(places: np.ndarray, groups: np.ndarray, start: int, device: torch.device) -> Stage:
    tiles = np.pad(places, (0, -len(places) % TILE_COPIED), mode="edge").reshape(-1, TILE_COPIED)
    member_mask = (np.arange(tiles.size) < len(places)).reshape(tiles.shape)
    top_group = groups[places].max()
    uniform = bool(groups[places].min() == top_group)
    index = torch.from_numpy(tiles.T.flatten()).to(device)
    return Stage(tiles + start, member_mask, _floor_groups(top_group), uniform, index)

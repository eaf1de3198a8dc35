"""Keeps each image's true score and its best other scores, while blocks of scores stream past."""

import numpy as np
import torch
from torch import Tensor

from czsl_bench.evaluation.columns import SplitColumns
from czsl_bench.evaluation.masks import Masks
from czsl_bench.evaluation.packing import LAST_COLUMN, PADDING, pack, unpack_scores
from czsl_bench.evaluation.tiling import ColumnSubset, Tiling

TILES_AT_ONCE = 2**15  # bounds the memory when most tiles of a block have to be read


class RunningTopK:
    """A packed top-k list for each image, side of its true column and group of columns.

    Side 0 is left of the true column and side 1 is right of it. The sides are kept apart because
    adding a float32 bias can round a lower score into a tie, which the left side then wins.
    A list may omit a score that k scores of its own group or a more feasible one beat.

    The scores' device computes the maximum of each tile. Only those maxima, and the few tiles
    whose maximum could enter a list, are copied to the CPU.
    """

    def __init__(self, split: SplitColumns, masks: Masks) -> None:
        self._true_columns = split.true_columns
        self._groups = masks.groups
        self._topk = split.topk
        self._tilings: dict[tuple[int, int, torch.device], Tiling] = {}
        num_images, num_groups = len(self._true_columns), len(masks.thresholds) + 1
        self.true_scores = np.zeros(num_images, np.float32)
        self.lists = np.full((num_images, 2, num_groups, self._topk), PADDING)

    def update(self, scores: Tensor, row: int, column: int) -> None:
        """Take in float32 scores [B, C] whose top-left corner is at (row, column)."""
        offsets = self._true_columns[row : row + len(scores)] - column
        inside = np.flatnonzero((offsets >= 0) & (offsets < scores.shape[1]))
        self.true_scores[row + inside] = _index_to_cpu(scores, inside, offsets[inside])
        for subset, tiles in self._tiling(column, scores.shape[1], scores.device).split(scores):
            self._update_from_tiles(subset, tiles, row)

    def _tiling(self, column: int, width: int, device: torch.device) -> Tiling:
        key = (column, width, device)
        if key not in self._tilings:
            # The cache is bounded, since a caller may use new column ranges in every batch.
            if sum(cached_width for _, cached_width, _ in self._tilings) > 2 * len(self._groups):
                self._tilings.clear()
            self._tilings[key] = Tiling(self._groups[column : column + width], column, device)
        return self._tilings[key]

    def _update_from_tiles(self, subset: ColumnSubset, tiles: Tensor, row: int) -> None:
        """Insert those scores of [B, T, W] tiles that reach the lower bound of their side."""
        true_columns = self._true_columns[row : row + len(tiles), None]
        first, last = subset.columns[:, 0].copy(), subset.columns[:, -1].copy()  # of each tile
        maxima = tiles.amax(dim=2).cpu().numpy()  # [B, T]
        tile_idx = np.arange(len(first), dtype=np.int32)
        # These [B, T] masks say whether a tile has columns left, and right, of the true column.
        has_left = tile_idx < np.searchsorted(first, true_columns).astype(np.int32)
        has_right = tile_idx >= np.searchsorted(last, true_columns, side="right").astype(np.int32)

        kept = self.lists[row : row + len(tiles), :, subset.bounding_groups]
        bounds = _kth_largest(kept.reshape(len(tiles), 2, -1), self._topk, PADDING)  # [B, 2]
        if subset.single_group:
            # The maxima of k tiles that lie wholly on one side are k scores of that side.
            on_side = np.stack([last < true_columns, first > true_columns], axis=1)  # [B, 2, T]
            side_maxima = np.where(on_side, maxima[:, None], -np.inf)
            kth_maximum = _kth_largest(side_maxima, self._topk, -np.inf)
            bounds = np.maximum(bounds, pack(kth_maximum, LAST_COLUMN))

        left, right = unpack_scores(bounds).T[:, :, None]
        to_read = np.flatnonzero((has_left & (maxima >= left)) | (has_right & (maxima >= right)))
        for begin in range(0, len(to_read), TILES_AT_ONCE):
            flat_idx = to_read[begin : begin + TILES_AT_ONCE]
            image, tile = np.divmod(flat_idx, len(first))
            bound = np.minimum(  # a tile that spans the true column gets the lower of the two
                bounds.take(2 * image + ~has_left.take(flat_idx)),
                bounds.take(2 * image + has_right.take(flat_idx)),
            )
            # Where many scores are equal, most tiles only tie with the bound and lose by column.
            keep = pack(maxima.take(flat_idx), first[tile]) >= bound
            image, tile, bound = image[keep], tile[keep], bound[keep]
            scores = _index_to_cpu(tiles, image, tile)  # [tiles read, W]
            passed = (scores >= unpack_scores(bound)[:, None]) & subset.member_mask.take(tile, 0)
            cells = np.flatnonzero(passed)
            read, offset = np.divmod(cells, scores.shape[1])
            self._insert(row + image[read], subset.columns[tile[read], offset], scores.take(cells))

    def _insert(self, images: np.ndarray, columns: np.ndarray, scores: np.ndarray) -> None:
        true_columns = self._true_columns[images]
        new = np.where(columns == true_columns, PADDING, pack(scores, columns))
        sides = columns > true_columns
        list_idx = (images * 2 + sides) * self.lists.shape[2] + self._groups[columns]
        flat = self.lists.reshape(-1)
        for rank in range(self._topk):
            slots = list_idx * self._topk + rank
            before = flat[slots]
            np.maximum.at(flat, slots, new)
            # Where a new entry took this rank, the entry that it displaced tries the next rank.
            new = np.where(new == flat[slots], before, new)


def _index_to_cpu(source: Tensor, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return source[first, second] as a NumPy array."""
    if source.device.type == "cpu":  # NumPy indexes several times as fast
        return source.numpy()[first, second]
    return source[torch.from_numpy(first), torch.from_numpy(second)].cpu().numpy()


def _kth_largest(values: np.ndarray, k: int, missing: np.ndarray | float) -> np.ndarray:
    """Return the k-th largest along the last axis, or `missing` if that axis is shorter than k."""
    if values.shape[-1] < k:
        return np.full(values.shape[:-1], missing, values.dtype)
    return values.max(axis=-1) if k == 1 else np.partition(values, -k, axis=-1)[..., -k]

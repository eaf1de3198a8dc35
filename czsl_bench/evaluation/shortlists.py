"""The one pass: boil blocks of scores down to each image's strongest rivals."""

import numpy as np
import torch
from torch import Tensor

from czsl_bench.evaluation import keys
from czsl_bench.evaluation.masks import Masks
from czsl_bench.evaluation.protocol import Protocol
from czsl_bench.evaluation.stages import Plan, Stage

TILES_AT_ONCE = 2**15  # bounds the memory when most tiles of a block reach their floor


class Shortlists:
    """For each image, side of its true column and group of columns, the k best entries so far.

    The sides (0 is left) stay apart since a float32 bias can turn a lower score into a tie, which
    the left then wins. An entry that k others of its level or above beat may be left out.

    The scores' device reduces each tile to its peak. Only the peaks, and the few tiles whose peak
    could enter a list, come to the host.
    """

    def __init__(self, protocol: Protocol, masks: Masks) -> None:
        self._true_columns = protocol.true_columns
        self._groups = masks.groups
        self._topk = protocol.topk
        self._plans: dict[tuple[int, int, torch.device], Plan] = {}
        num_images, num_groups = len(self._true_columns), len(masks.cutoffs) + 1
        self.true_scores = np.zeros(num_images, np.float32)
        self.entries = np.full((num_images, 2, num_groups, self._topk), keys.EMPTY)

    def add(self, scores: Tensor, row: int, column: int) -> None:
        """Take in finite float32 scores [B, C] whose corner is at (row, column)."""
        places = self._true_columns[row : row + len(scores)] - column
        inside = np.flatnonzero((places >= 0) & (places < scores.shape[1]))
        self.true_scores[row + inside] = _fetch(scores, inside, places[inside])
        for stage, tiles in self._plan(column, scores.shape[1], scores.device).tiles(scores):
            self._sift(stage, tiles, row)

    def _plan(self, column: int, width: int, device: torch.device) -> Plan:
        key = (column, width, device)
        if key not in self._plans:
            # Ranges that differ from batch to batch must not pile up.
            if sum(known for _, known, _ in self._plans) > 2 * len(self._groups):
                self._plans.clear()
            self._plans[key] = Plan(self._groups[column : column + width], column, device)
        return self._plans[key]

    def _sift(self, stage: Stage, tiles: Tensor, row: int) -> None:
        """Insert the scores of [B, T, W] tiles that reach the floor on their side."""
        truth = self._true_columns[row : row + len(tiles), None]
        first, last = stage.columns[:, 0].copy(), stage.columns[:, -1].copy()
        peaks = tiles.amax(dim=2).cpu().numpy()  # [B, T]
        # Tiles before `lefts` hold columns left of the true one; tiles from `rights` on, right.
        lefts = np.searchsorted(first, truth).astype(np.int32)
        rights = np.searchsorted(last, truth, side="right").astype(np.int32)
        position = np.arange(len(first), dtype=np.int32)
        has_left, has_right = position < lefts, position >= rights  # [B, T]

        known = self.entries[row : row + len(tiles), :, stage.floor_groups]
        floors = _kth_largest(known.reshape(len(tiles), 2, -1), self._topk, keys.EMPTY)  # [B, 2]
        if stage.uniform:  # k peaks wholly on one side are k rivals there
            sides = np.stack([last < truth, first > truth], axis=1)  # [B, 2, T]
            own = _kth_largest(np.where(sides, peaks[:, None], -np.inf), self._topk, -np.inf)
            floors = np.maximum(floors, keys.encode(own, keys.LAST_COLUMN))

        left, right = keys.scores_of(floors).T[:, :, None]
        reached = np.flatnonzero((has_left & (peaks >= left)) | (has_right & (peaks >= right)))
        for begin in range(0, len(reached), TILES_AT_ONCE):
            cells = reached[begin : begin + TILES_AT_ONCE]
            image, tile = np.divmod(cells, len(first))
            floor = np.minimum(  # a tile that spans the true column gets the lower of the two
                floors.take(2 * image + ~has_left.take(cells)),
                floors.take(2 * image + has_right.take(cells)),
            )
            # Where scores tie en masse, most tiles that reach the floor lose on their columns.
            keep = keys.encode(peaks.take(cells), first[tile]) >= floor
            image, tile, floor = image[keep], tile[keep], floor[keep]
            values = _fetch(tiles, image, tile)  # [S, W]
            passed = (values >= keys.scores_of(floor)[:, None]) & stage.member_mask.take(tile, 0)
            cells = np.flatnonzero(passed)
            which, place = np.divmod(cells, values.shape[1])
            self._insert(row + image[which], stage.columns[tile[which], place], values.take(cells))

    def _insert(self, images: np.ndarray, columns: np.ndarray, scores: np.ndarray) -> None:
        truth = self._true_columns[images]
        arriving = np.where(columns == truth, keys.EMPTY, keys.encode(scores, columns))
        lists = (images * 2 + (columns > truth)) * self.entries.shape[2] + self._groups[columns]
        entries = self.entries.reshape(-1)
        for rank in range(self._topk):
            slots = lists * self._topk + rank
            before = entries[slots]
            np.maximum.at(entries, slots, arriving)
            # The entry that a winner displaced competes for the next rank in its stead.
            arriving = np.where(arriving == entries[slots], before, arriving)


def _fetch(source: Tensor, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return source[first, second] on the host."""
    if source.device.type == "cpu":  # NumPy indexes several times as fast
        return source.numpy()[first, second]
    return source[torch.from_numpy(first), torch.from_numpy(second)].cpu().numpy()


def _kth_largest(values: np.ndarray, k: int, missing: np.ndarray | float) -> np.ndarray:
    """Reduce the last axis, to `missing` if it is shorter than k."""
    if values.shape[-1] < k:
        return np.full(values.shape[:-1], missing, values.dtype)
    return values.max(axis=-1) if k == 1 else np.partition(values, -k, axis=-1)[..., -k]

"""Checks that blocks cover the score matrix exactly once, without a flag for each cell."""

from collections import Counter

from czsl_bench.errors import ScoreError


class BlockCoverage:
    """Counts the corners of blocks, with +1 on one diagonal and −1 on the other.

    The matrix's own corners are counted with the opposite signs. All counts cancel if and only if
    every cell was given exactly once.
    """

    def __init__(self, num_images: int, num_pairs: int) -> None:
        self._shape = (num_images, num_pairs)
        self._corners: Counter[tuple[int, int]] = Counter()
        self.add(0, 0, num_images, num_pairs, count=-1)

    def check_fits(self, shape: tuple[int, ...], row: int, column: int) -> None:
        if len(shape) != 2 or not (
            0 <= row <= self._shape[0] - shape[0] and 0 <= column <= self._shape[1] - shape[1]
        ):
            raise ScoreError(
                f"A block of shape {shape} at ({row}, {column}) does not fit the {self._shape} "
                "matrix. Give one row for each image and one column for each pair."
            )

    def add(self, row: int, column: int, height: int, width: int, count: int = 1) -> None:
        for i, row_sign in ((row, count), (row + height, -count)):
            for j, sign in ((column, row_sign), (column + width, -row_sign)):
                self._count((int(i), int(j)), sign)

    def merge(self, other: "BlockCoverage") -> None:
        for corner, count in other._corners.items():
            self._count(corner, count)
        self.add(0, 0, *self._shape)  # each of the two has subtracted the matrix, so add it once

    def _count(self, corner: tuple[int, int], count: int) -> None:
        self._corners[corner] += count
        if not self._corners[corner]:
            del self._corners[corner]

    def check_complete(self) -> None:
        if self._corners:
            (row, column), surplus = min(self._corners.items())
            raise ScoreError(
                f"The score of image {row} at column {column} was "
                f"{'never given' if surplus < 0 else 'given more than once'}. "
                "Give `update` every cell of the matrix exactly once."
            )

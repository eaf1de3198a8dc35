"""A (score, column) entry as one int64, so that "higher score, then lower column" is `>`."""

import numpy as np
from numpy.typing import ArrayLike

LAST_COLUMN = 2**32 - 1


def _flip_negatives(bits: np.ndarray) -> np.ndarray:
    """Turn float32 bits into integers of the same order, or back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def encode(scores: ArrayLike, columns: ArrayLike) -> np.ndarray:
    """Return the keys of float32 scores at these columns; the two broadcast."""
    bits = (np.asarray(scores, np.float32) + np.float32(0)).view(np.int32)  # −0 ties with +0
    rank = _flip_negatives(bits).astype(np.int64)
    return (rank << 32) | (LAST_COLUMN - np.asarray(columns, np.int64))


def scores_of(keys: np.ndarray) -> np.ndarray:
    return _flip_negatives((keys >> 32).astype(np.int32)).view(np.float32)


def columns_of(keys: np.ndarray) -> np.ndarray:
    return LAST_COLUMN - (keys & LAST_COLUMN)


def merge(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the k best of two [k, ...] lists. All three run from best to worst."""
    return np.sort(np.maximum(first, second[::-1]), axis=0)[::-1]


EMPTY = encode(-np.inf, LAST_COLUMN)  # fills a list that has fewer than k entries

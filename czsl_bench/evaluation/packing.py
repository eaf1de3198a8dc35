"""Packs a float32 score and its column into one int64.

Packed values compare as the evaluator ranks: by the higher score, and then by the lower column.
"""

import numpy as np
from numpy.typing import ArrayLike

LAST_COLUMN = 2**32 - 1


def _flip_negatives(bits: np.ndarray) -> np.ndarray:
    """Turn float32 bits into integers of the same order, or back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def pack(scores: ArrayLike, columns: ArrayLike) -> np.ndarray:
    """Pack scores with their columns. The two arrays broadcast."""
    bits = (np.asarray(scores, np.float32) + np.float32(0)).view(np.int32)  # −0 ties with +0
    ordered = _flip_negatives(bits).astype(np.int64)
    return (ordered << 32) | (LAST_COLUMN - np.asarray(columns, np.int64))


def unpack_scores(packed: np.ndarray) -> np.ndarray:
    return _flip_negatives((packed >> 32).astype(np.int32)).view(np.float32)


def unpack_columns(packed: np.ndarray) -> np.ndarray:
    return LAST_COLUMN - (packed & LAST_COLUMN)


def merge_topk(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the top k of two packed top-k lists [k, ...]. All three are sorted best first."""
    return np.sort(np.maximum(first, second[::-1]), axis=0)[::-1]


PADDING = pack(-np.inf, LAST_COLUMN)  # fills a list that has fewer than k entries

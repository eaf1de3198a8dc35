"""Evaluate a saved score matrix, reading it from disk a block at a time."""

import logging
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
import torch
from numpy.lib import format as npy
from torch import Tensor

from czsl_bench.config import MODES
from czsl_bench.errors import DataError, ScoreError
from czsl_bench.evaluation.columns import check_options
from czsl_bench.evaluation.evaluator import Evaluation, Evaluator

logger = logging.getLogger("czsl_bench")

PAIR_LISTS = ("pairs", "train_pairs", "eval_pairs", "labels")
REQUIRED = ("attrs", "objs", *PAIR_LISTS, "scores")
OPTIONAL = ("feasibility", "threshold")
BLOCK_CELLS = 2**22


def score_file(path: str | Path, world: str | None = None, topk: int | None = None) -> Evaluation:
    """Evaluate a .npz score file. By default the world is open only if it has `feasibility`."""
    path, topk = Path(path), 1 if topk is None else topk
    check_options("closed" if world is None else world, topk)
    try:
        with _reading("it as a .npz archive"):
            archive = zipfile.ZipFile(path)
        with archive:
            arrays = _read_small_arrays(archive)
            evaluator = _build_evaluator(arrays, world or _default_world(arrays), topk)
            shape = len(arrays["labels"]), len(arrays["pairs"])
            for scores, row, column in _read_scores(archive, shape):
                evaluator.update(scores, row, column)
    except (DataError, ScoreError) as error:
        raise DataError(f"{path}: {error}") from error
    return evaluator.finish()


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise DataError(f"{error.strerror}. Give the path of a .npz file.") from error
    except (
        EOFError,
        MemoryError,  # a damaged header can claim any shape
        OSError,
        RuntimeError,  # encrypted, or compressed in an unknown way
        SyntaxError,
        TokenError,
        TypeError,
        ValueError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise DataError(
            f"Can't read {what} ({error}). "
            "Save it again with numpy.savez, as arrays of numbers or strings and not of objects."
        ) from error


def _read_small_arrays(archive: zipfile.ZipFile) -> dict[str, np.ndarray]:
    names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if missing := [name for name in REQUIRED if name not in names]:
        raise DataError(
            f"It lacks {', '.join(missing)}, and holds {', '.join(names) or 'no arrays'}. "
            f"Save {', '.join(REQUIRED)} with numpy.savez."
        )
    if "threshold" in names and "feasibility" not in names:
        raise DataError("It has `threshold` but no `feasibility`. Save both or neither.")
    if unknown := [name for name in names if name not in REQUIRED + OPTIONAL]:
        logger.warning("Ignoring the unknown arrays %s.", ", ".join(unknown))
    arrays = {}
    for name in set(names) - {"scores", *unknown}:
        with _reading(f"`{name}`"), archive.open(f"{name}.npy") as file:
            arrays[name] = npy.read_array(file, allow_pickle=False)
    return arrays


def _default_world(arrays: dict[str, np.ndarray]) -> str:
    world, has = ("open", "has") if "feasibility" in arrays else ("closed", "has no")
    logger.info("Scoring the %s world, as the file %s feasibility; --world chooses.", world, has)
    return world


def _build_evaluator(arrays: dict[str, np.ndarray], world: str, topk: int) -> Evaluator:
    sizes = _vocabulary_size(arrays, "attrs"), _vocabulary_size(arrays, "objs")
    pairs, train_pairs, eval_pairs, labels = (_indices(arrays, n, sizes) for n in PAIR_LISTS)
    feasibility, thresholds = _mask(arrays) if world == "open" else (None, None)
    evaluator = Evaluator(
        pairs,
        train_pairs,
        eval_pairs,
        labels,
        world=world,
        topk=topk,
        feasibility=feasibility,
        thresholds=thresholds,
    )
    if world == "open" and len(pairs) < math.prod(sizes):
        logger.warning(
            "Only %d of the %d × %d pairs have a column, so this is easier than the open world.",
            len(pairs),
            *sizes,
        )
    if world == "closed":
        listed = set(map(tuple, train_pairs.tolist() + eval_pairs.tolist()))
        if unlisted := sum(tuple(label) not in listed for label in labels.tolist()):
            logger.warning(
                "%d labels are in neither train_pairs nor eval_pairs, so they count as wrong.",
                unlisted,
            )
    return evaluator


def _vocabulary_size(arrays: dict[str, np.ndarray], name: str) -> int:
    words = arrays[name]
    if words.ndim != 1 or words.dtype.kind not in "US" or len(np.unique(words)) < len(words):
        raise DataError(f"`{name}` must be a flat array of distinct strings. List each name once.")
    return len(words)


def _indices(arrays: dict[str, np.ndarray], name: str, sizes: tuple[int, int]) -> Tensor:
    values = arrays[name]
    if values.dtype.kind not in "iu" or values.shape[1:] != (2,):
        raise DataError(
            f"`{name}` is {values.dtype} of shape {values.shape}. "
            "Save integers of shape [n, 2], one (attribute index, object index) a row."
        )
    outside = np.flatnonzero(((values < 0) | (values >= sizes)).any(axis=1))
    if len(outside):
        raise DataError(
            f"Row {outside[0]} of `{name}` is {values[outside[0]].tolist()}, but there are "
            f"{sizes[0]} attrs and {sizes[1]} objs. Put the attribute first, and count from 0."
        )
    return torch.from_numpy(values.astype(np.int64))


def _mask(arrays: dict[str, np.ndarray]) -> tuple[Tensor | None, dict[str, float] | None]:
    feasibility, threshold = (arrays.get(name) for name in OPTIONAL)
    if feasibility is None:
        return None, None
    if threshold is None:
        raise DataError(
            "It has `feasibility` but no `threshold`, and searching for one on the scored split "
            "would inflate the result. Save the threshold chosen on validation, or neither."
        )
    if threshold.size != 1 or threshold.dtype.kind not in "fiu" or not np.isfinite(threshold):
        raise DataError("`threshold` must be one finite number. Save the one chosen on validation.")
    if feasibility.dtype.kind not in "fiu":
        raise DataError(f"`feasibility` is {feasibility.dtype}. Save one float for each column.")
    return _to_float32(feasibility), dict.fromkeys(MODES, float(threshold.item()))


def _read_scores(
    archive: zipfile.ZipFile, expected: tuple[int, int]
) -> Iterator[tuple[Tensor, int, int]]:
    """Yield blocks and their corners, in the order in which the file holds them."""
    with _reading("`scores`"), archive.open("scores.npy") as file:
        version = npy.read_magic(file)
        header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, by_column, dtype = header(file)
        if shape != expected or dtype.kind != "f":
            raise DataError(
                f"`scores` is {dtype} of shape {shape}. Save floats of shape {expected}: "
                "a row for each of `labels` and a column for each of `pairs`."
            )
        num_lines, length = shape[::-1] if by_column else shape
        step = max(BLOCK_CELLS // length, 1)
        for start in range(0, num_lines, step):
            block = _read_block(file, (min(step, num_lines - start), length), dtype)
            yield (block.T.contiguous(), 0, start) if by_column else (block, start, 0)
        if file.read(1):  # the checksum is only verified at the member's very end
            raise ValueError("it is longer than its header says")


def _read_block(file: IO[bytes], shape: tuple[int, int], dtype: np.dtype) -> Tensor:
    size = math.prod(shape) * dtype.itemsize
    data = file.read(size)
    if len(data) < size:
        raise EOFError("it ends early")
    return _to_float32(np.frombuffer(data, dtype).reshape(shape))


def _to_float32(values: np.ndarray) -> Tensor:
    with np.errstate(over="ignore"):  # the evaluator refuses the infinity, and says where it is
        return torch.from_numpy(values.astype(np.float32))

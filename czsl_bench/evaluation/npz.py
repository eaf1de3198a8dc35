"""Reads a .npz score file, and streams its matrix from disk a block at a time."""

import io
import logging
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import torch
from numpy.lib import format as npy
from torch import Tensor

from czsl_bench.errors import DataError, ScoreError
from czsl_bench.evaluation.baked_masks import MaskFinder
from czsl_bench.evaluation.evaluator import Evaluator
from czsl_bench.evaluation.results import Evaluation
from czsl_bench.runtime.files import refuse_lfs_pointer, user_path

logger = logging.getLogger("czsl_bench")

PAIR_LISTS = ("pairs", "train_pairs", "eval_pairs", "labels")
REQUIRED = ("attrs", "objs", *PAIR_LISTS, "scores")
OPTIONAL = ("feasibility", "threshold")
BLOCK_CELLS = 2**22
# Every array but `scores` is read whole. C-GQA's test split has 5,098 images and 278,362 pairs.
MAX_ROWS = dict.fromkeys(("attrs", "objs", "labels"), 1_000_000)
MAX_PAIRS = 10_000_000  # the rows of any other array
MAX_ARRAY_BYTES = 256 * 2**20
MAX_HEADER_BYTES = 2**14


class ScoreFile:
    """A .npz score file. Every array but `scores` is read and checked when it is opened."""

    def __init__(self, path: str | Path) -> None:
        self.path = user_path(path)
        refuse_lfs_pointer(self.path)
        with self._opened() as archive:
            self._arrays = _read_small_arrays(archive)
            # Equal for two files with the same scores and labels, however they are compressed.
            self.checksums = [archive.getinfo(name).CRC for name in ("scores.npy", "labels.npy")]
            self.attrs = _vocabulary(self._arrays, "attrs")
            self.objs = _vocabulary(self._arrays, "objs")
            sizes = len(self.attrs), len(self.objs)
            self._lists = {name: _indices(self._arrays, name, sizes) for name in PAIR_LISTS}

    @property
    def pairs(self) -> np.ndarray:
        """The (attribute index, object index) of each column: [P, 2]."""
        return self._lists["pairs"].numpy()

    def named(self, name: str) -> list[tuple[str, str]]:
        """Return one of PAIR_LISTS as (attribute, object) names."""
        return [(self.attrs[attr], self.objs[obj]) for attr, obj in self._lists[name].tolist()]

    def default_world(self) -> str:
        world, has = ("open", "has") if "feasibility" in self._arrays else ("closed", "has no")
        logger.info("Scoring the %s world: the file %s feasibility. --world chooses.", world, has)
        return world

    def feasibility(self) -> Tensor | None:
        values = self._arrays.get("feasibility")
        if values is None:
            return None
        if values.dtype.kind not in "fiu":
            raise DataError(
                f"{self.path}: `feasibility` is {values.dtype}. Save one float for each column."
            )
        return torch.from_numpy(values.astype(np.float64)).float()

    def threshold(self) -> float:
        value = self._arrays.get("threshold")
        if value is None:
            raise DataError(
                f"{self.path}: It has no `threshold` for the feasibility mask, and searching for "
                "one on the scored split would inflate the result. Give the validation split's "
                "scores with --val, or save the threshold that was chosen on validation."
            )
        if value.size != 1 or value.dtype.kind not in "fiu" or not np.isfinite(value):
            raise DataError(
                f"{self.path}: `threshold` must be one finite number. "
                "Save the one chosen on validation."
            )
        return float(value.item())

    def evaluate(
        self,
        world: str,
        topk: int,
        feasibility: Tensor | None,
        thresholds: Mapping[str, float] | None,
        allow_masked: bool,
    ) -> Evaluation:
        """Stream `scores` through an `Evaluator`. With `allow_masked` they may hold a mask."""
        with self._opened() as archive:
            evaluator = Evaluator(
                pairs=self._lists["pairs"],
                train_pairs=self._lists["train_pairs"],
                eval_pairs=self._lists["eval_pairs"],
                labels=self._lists["labels"],
                world=world,
                topk=topk,
                feasibility=feasibility,
                thresholds=thresholds,
                allow_neg_inf=allow_masked,
            )
            self._warn_of_missing_pairs(world)
            shape, num_masked = (len(self._lists["labels"]), len(self._lists["pairs"])), 0
            finder = MaskFinder(evaluator.split)
            for scores, row, column in _read_scores(archive, shape):
                evaluator.update(scores, row, column)
                finder.update(scores, row, column)
                num_masked += int(scores.isneginf().count_nonzero())
            result, mask = evaluator.finish(), finder.finding()
            if mask and not allow_masked:
                raise DataError(
                    f"Its scores hold a mask, which a record could not state: {mask}. Save the "
                    "logits before any mask or softmax, and give a mask as `feasibility`."
                )
        if num_masked:
            logger.warning(
                "%d scores in %s are -inf. They are taken as a mask, and never win.",
                num_masked,
                self.path,
            )
        elif mask:
            logger.warning("%s holds a mask, which the figures include: %s.", self.path, mask)
        return result

    def _warn_of_missing_pairs(self, world: str) -> None:
        num_columns = len(self._lists["pairs"])
        num_attrs, num_objs = len(self.attrs), len(self.objs)
        if world == "open" and num_columns < num_attrs * num_objs:
            logger.warning(
                "Only %d of the %d × %d pairs have a column, which is easier than the open world.",
                num_columns,
                num_attrs,
                num_objs,
            )
        if world == "closed":
            listed = {*self.named("train_pairs"), *self.named("eval_pairs")}
            if unlisted := sum(label not in listed for label in self.named("labels")):
                logger.warning(
                    "%d labels are in neither train_pairs nor eval_pairs, so they count as wrong.",
                    unlisted,
                )

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        """Yield the archive, and name the file in any error about its content."""
        try:
            with _reading("it as a .npz archive"):
                archive = zipfile.ZipFile(self.path)
            with archive:
                yield archive
        except (DataError, ScoreError) as error:
            raise DataError(f"{self.path}: {error}") from error


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise DataError(f"{error.strerror}. Give the path of a .npz file.") from error
    except DataError:
        raise
    except Exception as error:  # a damaged archive or header can raise nearly anything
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
    for name in sorted(set(names) - set(unknown)):
        _check_size(archive, name)
    arrays = {}
    for name in set(names) - {"scores", *unknown}:
        with _reading(f"`{name}`"), archive.open(f"{name}.npy") as file:
            arrays[name] = npy.read_array(file, allow_pickle=False)
    return arrays


def _check_size(archive: zipfile.ZipFile, name: str) -> None:
    """Refuse an array by its header, since a small archive can unpack to any size."""
    with _reading(f"`{name}`"), archive.open(f"{name}.npy") as file:
        shape, _, dtype = read_header(io.BytesIO(file.read(MAX_HEADER_BYTES)))
    limit, size = MAX_ROWS.get(name, MAX_PAIRS), math.prod(shape) * dtype.itemsize
    if name != "scores" and (max(shape, default=0) > limit or size > MAX_ARRAY_BYTES):
        raise DataError(
            f"`{name}` has the shape {shape} and takes {size / 2**20:,.0f} MB; the limits are "
            f"{limit:,} rows and {MAX_ARRAY_BYTES // 2**20} MB. Check that it is the right array."
        )


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return an array's shape, whether it is stored by column, and its dtype."""
    version = npy.read_magic(file)
    return (npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0)(file)


def _vocabulary(arrays: dict[str, np.ndarray], name: str) -> list[str]:
    words = arrays[name]
    if words.ndim != 1 or words.dtype.kind not in "US" or len(np.unique(words)) < len(words):
        raise DataError(f"`{name}` must be a flat array of distinct strings. List each name once.")
    if words.dtype.kind == "S":
        words = np.char.decode(words, "utf-8", "backslashreplace")
    return words.tolist()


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


def _read_scores(
    archive: zipfile.ZipFile, expected: tuple[int, int]
) -> Iterator[tuple[Tensor, int, int]]:
    """Yield blocks and their corners, in the order in which the file holds them."""
    with _reading("`scores`"), archive.open("scores.npy") as file:
        shape, by_column, dtype = read_header(file)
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
    values = np.frombuffer(data, dtype).reshape(shape)
    try:
        # Wide floats go in as float64, so that the evaluator can tell if float32 spoils them.
        with np.errstate(under="raise", over="raise"):
            return torch.from_numpy(values.astype(np.float64 if dtype.itemsize > 4 else np.float32))
    except FloatingPointError as error:
        raise DataError(
            f"`scores` is {dtype}, and does not fit float64 ({error}). "
            "Save logits or log-probabilities."
        ) from error

"""Reads files of feasibility scores, as an array or by name, without running code from them."""

import json
import math
import pickle
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from czsl_bench.errors import DataError
from czsl_bench.evaluation.npz import read_header
from czsl_bench.runtime.files import refuse_lfs_pointer

SUFFIXES = (".pt", ".pth", ".npy", ".json")


def read_scores(path: Path) -> Tensor | Mapping[Any, Any]:
    """Return a file's float32 scores, or its mapping of names to mappings of names to scores."""
    refuse_lfs_pointer(path)
    try:
        content = _load(path)
    except OSError as error:
        raise DataError(
            f"Can't read the feasibility file {path}: {error.strerror or error}. Check the path."
        ) from error
    except Exception as error:  # an unpickler raises nearly anything on a file that isn't its own
        raise DataError(
            f"{path} is damaged or holds more than numbers and names. Fetch it again, or save it "
            "with torch.save({'feasibility': tensor}, path)."
        ) from error
    if isinstance(content, dict):
        content = content.get("feasibility", content)
    if isinstance(content, Tensor) and content.is_floating_point():
        return content.detach().float()
    if isinstance(content, dict) and all(isinstance(row, dict) for row in content.values()):
        return content
    raise DataError(
        f"{path} holds no float tensor under 'feasibility', and no {{object: {{attribute: "
        "score}}. Save it with torch.save({'feasibility': tensor}, path)."
    )


def scores_by_name(
    path: Path, table: Mapping[Any, Any], attrs: Sequence[str], objs: Sequence[str], seen: Tensor
) -> Tensor:
    """Return [A, O] from {object: {attribute: score}} or the reverse. Seen pairs need none."""
    by_obj = _matrix(path, table, objs, attrs).T.masked_fill(seen, 0)
    by_attr = _matrix(path, table, attrs, objs).masked_fill(seen, 0)
    if not by_obj.isnan().any() and not by_attr.isnan().any() and not by_obj.equal(by_attr):
        raise DataError(
            f"In {path}, the outer names could be the objects or the attributes. "
            "Save the scores as an array of attributes × objects."
        )
    scores = min(by_obj, by_attr, key=lambda each: int(each.isnan().sum()))
    if absent := scores.isnan().nonzero().tolist():
        attr, obj = absent[0]
        raise DataError(
            f"{path} has no score for {len(absent):,} of the unseen pairs, first "
            f"'{attrs[attr]} {objs[obj]}'. Add them, or use the file made for this dataset."
        )
    return scores


def _matrix(
    path: Path, table: Mapping[Any, Any], outer: Sequence[str], inner: Sequence[str]
) -> Tensor:
    """Return [outer, inner], with NaN where the table has no score."""
    rows = [_look_up(row or {}, inner) for row in _look_up(table, outer)]
    try:
        return torch.tensor([[math.nan if s is None else float(s) for s in row] for row in rows])
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{path} has a score that is no number ({error}). Correct it.") from error


def _look_up(table: Mapping[Any, Any], names: Sequence[str]) -> list[Any]:
    """A name that is absent takes the one key that differs only in case or between its words."""
    alike: dict[str, list[Any]] = {}
    if not table.keys() >= set(names):
        for key, value in table.items():
            alike.setdefault(_words(str(key)), []).append(value)
    found = [[table[name]] if name in table else alike.get(_words(name), []) for name in names]
    return [values[0] if len(values) == 1 else None for values in found]


def _words(name: str) -> str:
    return re.sub(r"[._ ]", " ", name.lower())


def _load(path: Path) -> Any:
    if path.suffix.lower() == ".json":
        return json.loads(path.read_bytes())
    if path.suffix.lower() != ".npy":
        return torch.load(path, map_location="cpu", weights_only=True)
    with path.open("rb") as file:
        _, _, dtype = read_header(file)
        if dtype.hasobject:  # `numpy.save` stores a dict as the one item of an object array
            *_, (item,) = _PlainUnpickler(file).load().state
            return item
    return torch.from_numpy(np.load(path).astype(np.float32, casting="same_kind"))


class _Inert:
    """Stands in for a NumPy array or dtype in a pickle, and only keeps its arguments and state."""

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _scalar(dtype: _Inert, content: bytes) -> float | str:
    """Rebuild a NumPy number or string as Python's."""
    code, byte_order = dtype.args[0], dtype.state[1]
    if not re.fullmatch(r"[fiuU]\d+", code):
        raise pickle.UnpicklingError(f"a value of type {code}")
    return np.frombuffer(content, np.dtype(code).newbyteorder(byte_order)).item()


class _PlainUnpickler(pickle.Unpickler):
    """Builds dicts, text and numbers. It imports and calls nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy":
            if name in ("_reconstruct", "ndarray", "dtype"):
                return _Inert
            if name == "scalar":
                return _scalar
        if module == "collections" and name in ("OrderedDict", "defaultdict"):
            return lambda *factory: {}
        if module == "builtins" and name in ("dict", "float"):  # the factory of a defaultdict
            return None
        raise pickle.UnpicklingError(f"it names {module}.{name}")

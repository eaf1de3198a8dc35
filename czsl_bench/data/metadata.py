"""Loads a `.t7` list of records without running code from it."""

import warnings
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from czsl_bench.data.paths import contained
from czsl_bench.data.split_files import SPLITS
from czsl_bench.data.text import decode
from czsl_bench.errors import DataError

# What rebuilds NumPy's strings, numbers and arrays, under the names of NumPy 1 and 2.
_NUMPY: list[Any] = [
    np.dtype,
    np.ndarray,
    *{type(np.dtype(code)) for code in "US?bhilqBHILQefd"},
    *(
        (rebuild, f"numpy.{core}.multiarray.{rebuild.__name__}")  # type: ignore[union-attr]
        for rebuild in (np.str_().__reduce__()[0], np.empty(0).__reduce__()[0])
        for core in ("core", "_core")
    ),
]
_decoded = lru_cache(maxsize=4096)(decode)  # keys and labels recur in every record


class LabelledImage(NamedTuple):
    """An image with a label and a split. `number` counts from 1 among all the file's records."""

    number: int
    image: str
    pair: tuple[str, str]
    split: str


def labelled_records(path: Path) -> list[LabelledImage]:
    """Return the file's records, without those that mark their attribute or set as NA."""
    records = []
    for number, record in enumerate(load_records(path), start=1):
        try:
            attr, split = text(record["attr"]), text(record["set"])
            if "NA" not in (attr, split):
                pair = attr, text(record["obj"])
                records.append(LabelledImage(number, text(record.get("image") or ""), pair, split))
        except (KeyError, TypeError, IndexError, AttributeError) as error:
            raise DataError(
                f"Record {number} of {path} is {record!r:.200}. Give it an image, attr and obj, "
                f"and a set of {', '.join(SPLITS)} or NA."
            ) from error
    return records


def load_records(path: Path) -> list[Any]:
    """Return the file's records, each of which should be {image, attr, obj, set}."""
    try:
        # Torch's warnings here advise loading without the safeguard.
        with torch.serialization.safe_globals(_NUMPY), warnings.catch_warnings(action="ignore"):
            # Python 2 pickled text and raw bytes alike, so its strings stay bytes until `text`.
            records = torch.load(path, "cpu", weights_only=True, encoding="bytes")
        if not isinstance(records, list | tuple):
            raise TypeError(f"it holds a {type(records).__name__}")
    except Exception as error:
        raise DataError(
            f"{path} is not a torch.save'd list of plain records ({type(error).__name__}). "
            "Fetch it again, or save it as a list of {image, attr, obj, set} strings."
        ) from error
    return [_with_text_keys(each) if isinstance(each, dict) else each for each in records]


def _with_text_keys(record: dict[Any, Any]) -> dict[Any, Any]:
    return {text(key) if isinstance(key, bytes) else key: value for key, value in record.items()}


def text(value: Any) -> str:
    """Return a record's field as it would be written in a pair list."""
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if isinstance(value, bytes):
        return _decoded(value)
    if not isinstance(value, str | int):
        raise TypeError(f"{value!r} is not text")
    return str(value)


def image_path(name: str, metadata: Path) -> str:
    """Return the path of a record's image, which must lie within the folder of images."""
    if not (inside := contained(name)):
        raise DataError(
            f"{metadata} names the image {name!r}, which is not inside images/. "
            "Give each image's path relative to that folder."
        )
    return inside

"""Reads the records in a dataset's `.t7` file."""

from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from czsl_bench.data.paths import contained
from czsl_bench.data.split_files import SPLITS
from czsl_bench.data.text import decode
from czsl_bench.data.torch_lists import load_plain
from czsl_bench.errors import DataError

_decoded = lru_cache(maxsize=4096)(decode)  # keys and labels recur in every record


class LabelledImage(NamedTuple):
    """An image with a label and a split. `number` counts from 1 among all the file's records."""

    number: int
    image: str
    pair: tuple[str, str]
    split: str
    group: str | None  # that related photos share, if an import was given one


def labelled_records(path: Path) -> list[LabelledImage]:
    """Return the file's records, without those that mark their attribute or set as NA."""
    records = []
    for number, record in enumerate(load_records(path), start=1):
        try:
            attr, split = text(record["attr"]), text(record["set"])
            if "NA" not in (attr, split):
                image, pair = text(record.get("image") or ""), (attr, text(record["obj"]))
                group = str(record["group"]) if isinstance(record.get("group"), str | int) else None
                records.append(LabelledImage(number, image, pair, split, group))
        except (KeyError, TypeError, IndexError, AttributeError) as error:
            raise DataError(
                f"Record {number} of {path} is {record!r:.200}. Give it an image, attr and obj, "
                f"and a set of {', '.join(SPLITS)} or NA."
            ) from error
    return records


def load_records(path: Path) -> list[Any]:
    """Return the file's records, each of which should be {image, attr, obj, set}."""
    try:
        records = load_plain(path)
        if not isinstance(records, list | tuple):
            raise TypeError(f"it holds a {type(records).__name__}")
    except DataError:
        raise
    except Exception as error:
        raise DataError(
            f"{path} is not a torch.save'd list of plain records ({error!s:.100}). "
            "Fetch it again, or save it as a list of {image, attr, obj, set} strings."
        ) from error
    return [_with_text_keys(each) if isinstance(each, dict) else each for each in records]


def _with_text_keys(record: dict[Any, Any]) -> dict[Any, Any]:
    return {text(key) if isinstance(key, bytes) else key: value for key, value in record.items()}


def text(value: Any) -> str:
    """Return a record's field as it would be written in a pair list."""
    if type(value) is str:
        return value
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

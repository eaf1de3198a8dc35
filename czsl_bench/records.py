"""Reads, checks and writes result records."""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from czsl_bench.config import MODES
from czsl_bench.errors import DataError
from czsl_bench.runtime.files import reading, write_text

FORMAT = 1
RECORD_FILE = "result.json"
SOURCES_FILE = "sources.json"  # beside a record; it holds the paths that the record leaves out
METRICS = ("S", "U", "H", "AUC")

Record = Mapping[str, Any]


def write_record(path: Path, record: Record) -> None:
    write_text(path, json.dumps(record, indent=1, allow_nan=False) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    record = read_json(path)
    check_record(record, str(path))
    return record


def read_json(path: Path) -> Any:
    try:
        with reading(path):
            return json.loads(path.read_bytes())  # as bytes, since PowerShell's `>` writes UTF-16
    except (ValueError, RecursionError) as error:
        raise _damaged(str(path), "it is not valid JSON") from error


def check_record(record: Any, source: str) -> None:
    """Refuse a record that lacks anything that the tables read; `source` names it."""
    if isinstance(record, dict) and _whole(record.get("format")) and record["format"] > FORMAT:
        raise DataError(f"{source} is from a newer czsl-bench. Upgrade to read it.")
    fault = _fault(record, _FIELDS)
    if fault is None:
        faults = (_fault(record, _WORLD_FIELDS[world]) for world in record["worlds"])
        fault = next(filter(None, faults), None)
    if fault is not None:
        raise _damaged(source, f"{fault[1:] or 'its content'} is missing or wrong")


def _damaged(source: str, reason: str) -> DataError:
    return DataError(f"{source} is not a whole result record: {reason}. Restore it or move it.")


def _fault(value: Any, expected: Callable[[Any], Any] | dict[str, Any]) -> str | None:
    """Return the path, as ".a.b", of the first field that is not as expected."""
    if not isinstance(expected, dict):
        return None if expected(value) else ""
    if not isinstance(value, dict):
        return ""
    for key, inner in expected.items():
        if (fault := _fault(value[key], inner) if key in value else "") is not None:
            return f".{key}{fault}"
    return None


def _is(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: type(value) in kinds


def _name(value: Any) -> bool:
    return isinstance(value, str) and value != ""


def _whole(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**64


def _amount(value: Any) -> bool:
    return _whole(value) or (isinstance(value, float) and 0 <= value < math.inf)


def _fraction(value: Any) -> bool:
    return _amount(value) and value <= 1.0001  # an area summed in float32 can pass 1 by a hair


def _curve(value: Any) -> bool:
    if _fault(value, {"seen": _is(list), "unseen": _is(list)}) is not None:
        return False
    points = value["seen"] + value["unseen"]
    numbers = set(map(type, points)) <= {int, float} and all(0 <= x <= 1 for x in points)
    return numbers and len(value["seen"]) == len(value["unseen"])


def _world_fields(world: str) -> dict[str, Any]:
    metrics = dict.fromkeys(MODES, dict.fromkeys(METRICS, _fraction))
    return {"worlds": {world: metrics}, "curves": {world: _curve}}


_OPTIONAL_TEXT = _is(str, type(None))
_WORLD_FIELDS = {
    "closed": _world_fields("closed"),
    "open": {
        **_world_fields("open"),
        "feasibility": {"source": _name, "name": _OPTIONAL_TEXT},
        "config": {"eval": {"threshold": _is(int, float, type(None))}},
    },
}
_FIELDS = {
    "format": lambda value: _whole(value) and value >= 1,
    **dict.fromkeys(("method", "dataset", "backbone"), _name),
    **dict.fromkeys(("split_hash", "content_hash", "config_hash"), _name),
    **dict.fromkeys(("seed", "image_size", "topk", "trained_parameters"), _whole),
    **dict.fromkeys(("pretrained", "unseen_pairs_in_training"), _is(bool)),
    **dict.fromkeys(("augmentation", "code_hash"), _OPTIONAL_TEXT),
    "worlds": lambda value: isinstance(value, dict) and value and set(value) <= set(_WORLD_FIELDS),
    "side_information": lambda value: isinstance(value, list) and all(map(_name, value)),
    "selection": {"rule": _name},
    "recipe": {"changes": _is(dict)},
    "config": _is(dict),
    "cost": {"wall_seconds": _amount, "peak_memory_bytes": _amount, "hardware": {"name": _is(str)}},
}

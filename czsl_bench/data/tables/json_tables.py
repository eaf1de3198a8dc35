"""Reads JSON and JSON Lines as a table, whose header is the keys of the records."""

import json
import re
from pathlib import Path
from typing import Any

from czsl_bench.data import limits
from czsl_bench.data.tables.sheets import Line
from czsl_bench.data.text import read_text
from czsl_bench.errors import DataError

SUFFIXES = (".json", ".jsonl", ".ndjson")


def _without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in items:
        if found.setdefault(key, value) != value:
            raise DataError(f"The JSON table has two values under the key {key!r}. Keep one.")
    return found


# Numbers stay as they are spelled, and NaN, which pandas writes for an empty cell, is empty.
_DECODER = json.JSONDecoder(
    parse_int=str,
    parse_float=str,
    parse_constant=lambda name: "",
    object_pairs_hook=_without_repeats,
)
_VALUE_START = re.compile(r"\S")


def read_json_table(path: Path) -> list[Line]:
    """Return the header and then each record, numbered from 1. A cell is text or a list."""
    try:
        records = [_cells(record) for record in _records(path, _values(path))]
    except RecursionError:
        raise DataError(f"{path} is nested too deeply. Save it as a list of records.") from None
    header = list(dict.fromkeys(key for record in records for key in record))
    if len(header) > limits.MAX_COLUMNS:
        raise DataError(
            f"The records of {path} have {len(header):,} different keys; the limit is "
            f"{limits.MAX_COLUMNS:,}. Save only the keys that are needed."
        )
    rows = [[record.get(key, "") for key in header] for record in records]
    return list(enumerate([header, *rows])) if header else []


def _values(path: Path) -> list[Any]:
    """Return the one value of a JSON file, or each value of a JSON Lines file."""
    text, values, end = read_text(path), [], 0
    try:
        while start := _VALUE_START.search(text, end):
            value, end = _DECODER.raw_decode(text, start.start())
            values.append(value)
    except json.JSONDecodeError as error:
        raise DataError(
            f"{path}, line {error.lineno}, column {error.colno} is not JSON ({error.msg}). "
            "Correct it."
        ) from error
    return values


def _records(path: Path, values: list[Any]) -> list[dict[str, Any]]:
    """Records stand in a list, in an object's only list, or in an object under their images."""
    records = values[0] if len(values) == 1 else values
    if isinstance(records, dict):
        lists = [key for key, value in records.items() if _is_list_of_objects(value)]
        if len(lists) > 1:
            raise DataError(
                f"{path} has records under each of the keys {', '.join(map(repr, lists))}. "
                "Join them in one list, and give each record its split."
            )
        if lists:
            records = records[lists[0]]
        elif all(isinstance(value, dict) for value in records.values()):
            records = [{"image": image, **labels} for image, labels in records.items()]
        else:
            records = [records]
    if records and not _is_list_of_objects(records):
        raise DataError(
            f"{path} is not a list of objects. Give each photo one, as "
            '{"image": "001.jpg", "attribute": "red", "object": "car"}.'
        )
    return records or []


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def _cells(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys are joined with dots, and a list of one label is that label."""
    cells: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, list) and len(value) <= 1:
            value = value[0] if value else None
        if isinstance(value, dict):
            cells |= _cells(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            cells[prefix + key] = value
        else:
            cells[prefix + key] = "" if value is None else str(value)
    return cells

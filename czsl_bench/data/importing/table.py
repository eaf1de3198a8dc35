"""Reads a table of photos and their labels."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ftfy.badness import is_bad

from czsl_bench.data.importing.labels import SPLIT_NAMES, Row, check_spellings
from czsl_bench.data.spelling import tidy
from czsl_bench.data.tables import json_tables
from czsl_bench.data.tables.columns import REQUIRED, Columns
from czsl_bench.data.tables.sheets import Line, read_sheet, refuse_wide_rows
from czsl_bench.errors import DataError, did_you_mean

log = logging.getLogger("czsl_bench")

_HUB_TABLE = "metadata.jsonl"  # of an image folder for Hugging Face's datasets
_SHOWN = 20  # mistakes in one message
_UNLABELLED = ("na", "n/a", "#n/a")  # the field's mark for a record to skip
# A spreadsheet's error such as #REF!, a control code, a lost letter, or a run of accented letters,
# which is how another alphabet reads in Windows-1252.
_BROKEN_CELL = re.compile(
    "^#[A-Z/0]+[!?]$|[\1-\b\x0e-\x1f\x80-\x9f\ufffd\ud800-\udfff]|[\u00c0-\u00ff]{4}"
)


def hub_tables(folder: Path) -> list[Path]:
    """Return the `metadata.jsonl` of a folder, or else those of its train, val and test folders."""
    inner = [
        path for path in folder.glob(f"*/{_HUB_TABLE}") if tidy(path.parent.name) in SPLIT_NAMES
    ]
    return list(folder.glob(_HUB_TABLE)) or sorted(inner)


def read_hub_folder(folder: Path, names: Columns) -> list[Row]:
    """Return the rows of a folder's `hub_tables`, with image paths relative to the folder."""
    rows = []
    for table in hub_tables(folder):
        inner = table.parent.relative_to(folder)
        for row in read_table(table, names):
            rows.append(_with_split_of_folder(replace(row, image=(inner / row.image).as_posix())))
    check_spellings(rows)
    return rows


def _with_split_of_folder(row: Row) -> Row:
    top, slash, _ = row.image.partition("/")
    return row if row.split or not slash else replace(row, split=SPLIT_NAMES.get(tidy(top)))


def read_table(path: Path, names: Columns | None = None) -> list[Row]:
    """Return a table's rows, with tidy labels. Image paths are as the table gives them."""
    names, is_json = names or Columns(), path.suffix.lower() in json_tables.SUFFIXES
    lines = json_tables.read_json_table(path) if is_json else read_sheet(path, names.count_required)
    if not lines:
        raise DataError(f"{path} is empty. Give it the columns image, attribute and object.")
    unit = "record" if is_json else "row"
    (number, header), *body = lines
    columns = names.find(header, str(path) if is_json else f"{path}, row {number}")
    body = [line for line in body if _has_record(path, line, columns, names)]
    _check_widths(path, header, body, columns)
    if "split" not in columns:
        _warn_of_ignored_split(header, body, columns)

    rows, skipped, mistakes = [], [], []
    for number, cells in body:
        values = {name: cells[i] if i < len(cells) else "" for name, i in columns.items()}
        labels = [tidy(str(values.get(name))) for name in ("attribute", "object", "split")]
        if any(label in _UNLABELLED for label in labels):
            skipped.append(number)
            continue
        try:
            rows.append(_read_row(f"{path}, {unit} {number}", values))
        except DataError as error:
            mistakes.append(str(error))
    if mistakes:
        more = [f"{len(mistakes) - _SHOWN:,} more follow."] if len(mistakes) > _SHOWN else []
        raise DataError("\n".join(mistakes[:_SHOWN] + more))
    if skipped:
        log.warning("Leaving out %d rows labelled NA, from %s %d.", len(skipped), unit, skipped[0])
    if not rows:
        raise DataError(f"{path} has no labelled photo below its header. Add a row for each.")
    check_spellings(rows)
    return list(map(_with_split_of_folder, rows)) if path.name == _HUB_TABLE else rows


def _has_record(path: Path, line: Line, columns: dict[str, int], names: Columns) -> bool:
    """Pass over empty rows, and the header again where two tables were joined."""
    number, cells = line
    if not any(tidy(str(cells[i])) for i in columns.values() if i < len(cells)):
        return False
    if not all(names.matches(column, cells) for column in REQUIRED):
        return True
    if any(names.matches(column, cells) != [i] for column, i in columns.items()):
        raise DataError(
            f"{path}, row {number}: a second header puts the columns in another order. "
            "Give all rows the order of the first."
        )
    return False


def _warn_of_ignored_split(
    header: Sequence[Any], body: Sequence[Line], columns: dict[str, int]
) -> None:
    """A split under an unknown header, or none, would give way to a cut one unnoticed."""
    for i in range(max((len(cells) for _, cells in body), default=0)):
        values = {str(cells[i]) for _, cells in body if i < len(cells)}
        splits = {SPLIT_NAMES.get(word) for word in map(tidy, values) if word}
        if i not in columns.values() and len(splits) > 1 and None not in splits:
            name = f" ({header[i]!r})" if i < len(header) and header[i] else ""
            log.warning(
                "Column %d%s looks like a split, and is ignored. To keep it, name it 'split'.",
                i + 1,
                name,
            )


def _check_widths(
    path: Path, header: Sequence[Any], body: Sequence[Line], columns: dict[str, int]
) -> None:
    """An unquoted separator in a label moves the cells after it, and may still look right."""
    last = max(columns, key=columns.__getitem__)
    if last in ("image", "split") or path.suffix.lower() in (".xlsx", ".xlsm"):
        return  # a moved path or split gives itself away, and a workbook has no separators
    if len({len(cells) for _, cells in body}) > 1:
        refuse_wide_rows(path, body, len(header))


def _read_row(place: str, values: dict[str, Any]) -> Row:
    for name, value in values.items():
        if isinstance(value, list):
            raise DataError(f"{place}: the {name} is the list {value!r:.100}. Give it one value.")
    for name in REQUIRED:
        if not isinstance(values[name], str):
            raise DataError(
                f"{place}: the {name} is the date or time {values[name]}. "
                "Format the column as text, and type the cell again."
            )
        if not tidy(values[name]):
            raise DataError(f"{place}: the {name} is empty. Fill it in, or delete the row.")
        if name != "image" and (_BROKEN_CELL.search(values[name].strip()) or is_bad(values[name])):
            raise DataError(
                f"{place}: the {name} {values[name]!r} is garbled. "
                "Type it again, and save the table as UTF-8."
            )
    split = tidy(str(values.get("split", "")))
    if split and split not in SPLIT_NAMES:
        raise DataError(
            f"{place}: the split is {values['split']!r}.{did_you_mean(split, SPLIT_NAMES)} "
            "Write train, val or test, or rename the column if it means something else."
        )
    return Row(
        place,
        unicodedata.normalize("NFC", values["image"].strip().replace("\\", "/")),
        tidy(values["attribute"]),
        tidy(values["object"]),
        SPLIT_NAMES.get(split),
        tidy(str(values.get("group", ""))) or None,
    )

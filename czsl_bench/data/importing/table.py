"""Reads a table of photos and their labels."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ftfy.badness import is_bad

from czsl_bench.data.importing.labels import SPLIT_NAMES, Row, check_spellings, tidy
from czsl_bench.data.importing.sheets import Line, read_sheet
from czsl_bench.errors import DataError, did_you_mean

log = logging.getLogger("czsl_bench")

# Each column's own name, and the headers that stand for it where that is absent.
_SYNONYMS = {
    "image": "img file photo picture path filename filepath imagefile imagefilename imagepath "
    "imgpath photopath",
    "attribute": "attr att state adjective adj",
    "object": "obj noun category class",
    "split": "set subset partition phase",
    "group": "groupid",
}
_REQUIRED = ("image", "attribute", "object")
_UNLABELLED = ("na", "n/a", "#n/a")  # the field's mark for a record to skip
_BROKEN_CELL = re.compile("^#[A-Z/0]+[!?]$|[\ufffd\ud800-\udfff]")  # as #REF!, or a lost letter


def read_table(path: Path) -> list[Row]:
    """Return a table's rows, with tidy labels. Image paths are still relative to the table."""
    lines = read_sheet(path, _header_score)
    if not lines:
        raise DataError(f"{path} is empty. Give it the columns image, attribute and object.")
    (number, header), *body = lines
    columns = _find_columns(header, f"{path}, row {number}")
    body = [line for line in body if _has_record(path, line, columns)]
    _check_widths(path, header, body, columns)
    if "split" not in columns:
        _warn_of_ignored_split(header, body, columns)

    rows, skipped = [], []
    for number, cells in body:
        values = {name: cells[i] if i < len(cells) else "" for name, i in columns.items()}
        labels = [tidy(str(values.get(name))) for name in ("attribute", "object", "split")]
        if any(label in _UNLABELLED for label in labels):
            skipped.append(number)
        else:
            rows.append(_read_row(f"{path}, row {number}", values))
    if skipped:
        log.warning("Leaving out %d rows labelled NA, from row %d.", len(skipped), skipped[0])
    if not rows:
        raise DataError(f"{path} has no labelled photo below its header. Add a row for each.")
    check_spellings(rows)
    return rows


def _key(cell: Any) -> str:
    """Reduce "Image name" and "attributes" to "image" and "attribute"."""
    letters = re.sub(r"[\W_]", "", tidy(str(cell)))
    return letters if letters == "class" else re.sub("(?<=...)(names?|labels?|s)$", "", letters)


def _matches(column: str, cells: Sequence[Any]) -> list[int]:
    keys = [_key(cell) for cell in cells]
    synonyms = {_key(name) for name in _SYNONYMS[column].split()}
    exact = [i for i, cell in enumerate(cells) if tidy(str(cell)) == column]
    own = [i for i, key in enumerate(keys) if key == column]
    return exact or own or [i for i, key in enumerate(keys) if key in synonyms]


def _header_score(cells: Sequence[Any]) -> int:
    return sum(bool(_matches(column, cells)) for column in _REQUIRED)


def _find_columns(header: Sequence[Any], place: str) -> dict[str, int]:
    names, columns = [str(cell).strip() for cell in header], {}
    for column in _SYNONYMS:
        found = _matches(column, header)
        if len(found) > 1:
            raise DataError(
                f"{place}: the columns {' and '.join(repr(names[i]) for i in found)} could each be "
                f"the {column}. Give the name {column!r} to the right one alone."
            )
        if found:
            columns[column] = found[0]
        elif column in _REQUIRED:
            raise DataError(
                f"{place}: there is no {column} column among {names!r:.200}. The table needs a "
                "header that names image, attribute and object, and may add split and group."
            )
    if others := [name for i, name in enumerate(names) if name and i not in columns.values()]:
        log.info("Ignoring the columns %s.", ", ".join(map(repr, others)))
    return columns


def _has_record(path: Path, line: Line, columns: dict[str, int]) -> bool:
    """Pass over empty rows, and the header again where two tables were joined."""
    number, cells = line
    if not any(tidy(str(cells[i])) for i in columns.values() if i < len(cells)):
        return False
    if not all(_matches(column, cells) for column in _REQUIRED):
        return True
    if any(_matches(column, cells) != [i] for column, i in columns.items()):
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
        for number, cells in body:
            if any(tidy(str(cell)) for cell in cells[len(header) :]):
                raise DataError(
                    f"{path}, row {number}: {len(cells)} cells under a header of {len(header)}. "
                    "Put quotes around a cell that holds the separator, or name the extra column."
                )


def _read_row(place: str, values: dict[str, Any]) -> Row:
    for name in _REQUIRED:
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

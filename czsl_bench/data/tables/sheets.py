"""Reads the cells of a text table or a workbook, from its header down. It needs no torch."""

import csv
import io
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from datetime import date, time
from itertools import islice
from pathlib import Path
from typing import Any

from czsl_bench.data import limits
from czsl_bench.data.photos import SUFFIXES
from czsl_bench.data.text import ZIP, binary_kind, decode, read_bytes, require_size
from czsl_bench.errors import DataError, some_of

Line = tuple[int, list[Any]]  # the number of a row, and its cells
HeaderScore = Callable[[Sequence[Any]], int]  # how many of three key columns some cells name

_KEY_COLUMNS = 3
_ABOVE_HEADER = 100  # rows of titles and notes, at most
_SEPARATORS = ",;\t|"
_LAST_ROW = 2**20  # Excel's


def read_sheet(path: Path, score: HeaderScore, limit: int = limits.MAX_FILE_BYTES) -> list[Line]:
    """Return the rows from the one that is most like a header. A cell is text or a date.

    An empty file has no rows. `limit` is in bytes.
    """
    content = read_bytes(path, limit)
    kind = binary_kind(content)
    if kind == ZIP:
        return _read_workbook(path, content, score)
    if kind:
        raise DataError(f"{path} is {kind}. Save its content as a CSV or .xlsx table.")
    return list(_read_text(path, decode(content), score))


def refuse_wide_rows(path: Path, rows: Sequence[Line], width: int) -> None:
    """Name every row that has something beyond the header's `width` cells."""
    wide = [f"row {n}" for n, cells in rows if any(str(cell).strip() for cell in cells[width:])]
    if wide:
        raise DataError(
            f"{path}, {some_of(wide, shown=20)}: more cells than the {width} of the header. Put "
            "quotes around a cell that holds the separator, or name the extra column."
        )


def _read_text(path: Path, text: str, score: HeaderScore) -> Iterator[Line]:
    lines = [_unpadded(line) for line in io.StringIO(text, newline=None)]

    def reader(some: list[str], separator: str, strict: bool = False) -> Any:
        return csv.reader(some, delimiter=separator, skipinitialspace=True, strict=strict)

    def likeness(start: int, separator: str) -> int:
        try:
            return score(next(reader(lines[start : start + 5], separator), []))
        except csv.Error:
            return 0

    starts = [n for n, line in enumerate(lines[:_ABOVE_HEADER]) if line.strip()]
    if not starts:
        return
    ways = [(start, separator) for start in starts for separator in _SEPARATORS]
    start, separator = max(ways, key=lambda way: likeness(*way))
    if not likeness(start, separator):  # the widest row is the one to show in a message
        start, separator = max(ways, key=lambda way: lines[way[0]].count(way[1]))
    rows, end, number = reader(lines[start:], separator), start, start + 1
    try:
        for cells in rows:
            own, end = lines[end : start + rows.line_num], start + rows.line_num
            if len(own) > 1:  # a line break in a cell, or a stray quote that swallows rows
                next(reader(own, separator, strict=True))
                if any(_names_a_photo(line, separator) for line in _later_lines(cells)):
                    raise csv.Error
            yield number, cells
            number += 1
    except csv.Error as error:
        raise DataError(
            f"{path}, row {number}: a quotation mark opens a cell that runs on into the next rows. "
            "Close or remove it."
        ) from error


def _unpadded(line: str) -> str:
    """Drop the thousands of empty cells that a sheet has if it is formatted to its last column."""
    filled = line.rstrip(f"{_SEPARATORS}\n")
    return f"{filled}\n" if len(line) - len(filled) > limits.MAX_COLUMNS else line


def _later_lines(cells: list[str]) -> list[str]:
    return [line for cell in cells for line in cell.split("\n")[1:]]


def _names_a_photo(line: str, separator: str) -> bool:
    cells = line.lower().split(separator)
    return len(cells) >= 3 and any(cell.strip().endswith(tuple(SUFFIXES)) for cell in cells)


def _read_workbook(path: Path, content: bytes, score: HeaderScore) -> list[Line]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as zipped:
            require_size(path, sum(info.file_size for info in zipped.infolist()))
        with warnings.catch_warnings(action="ignore"):  # about styles and the like
            sheets = {title: rows for title, rows in _sheets(path, content, score) if rows}
    except DataError:
        raise
    except Exception as error:
        raise DataError(
            f"{path} is not a readable .xlsx workbook ({type(error).__name__}). "
            "Save it as .xlsx or CSV; if it is an archive of photos, unpack it first."
        ) from error
    tables = [title for title, rows in sheets.items() if score(rows[0][1]) == _KEY_COLUMNS]
    if len(tables) > 1:
        raise DataError(
            f"{path} has a table on each of the sheets {', '.join(map(repr, tables))}. "
            "Join them on one sheet, or hide the others."
        )
    return max(sheets.values(), key=lambda rows: score(rows[0][1]), default=[])


def _sheets(path: Path, content: bytes, score: HeaderScore) -> Iterator[tuple[str, list[Line]]]:
    from openpyxl import load_workbook

    book: Any = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # some programs state a smaller range than they fill
            rows = list(_filled_rows(sheet, _width(path, sheet)))
            scores = [score(row) for _, row in islice(rows, _ABOVE_HEADER)]
            yield sheet.title, rows[scores.index(max(scores)) :] if rows else []


def _filled_rows(sheet: Any, width: int | None) -> Iterator[Line]:
    """Yield the rows that hold anything in their first `width` columns."""
    rows = sheet.iter_rows(max_col=width, max_row=_LAST_ROW, values_only=True)
    for number, values in enumerate(rows, start=1):
        if values.count(None) < len(values) and any(cells := list(map(_cell, values))):
            yield number, cells


def _width(path: Path, sheet: Any) -> int:
    """Count the columns that the top rows fill. Formatted, empty cells may reach much further."""
    top = islice(_filled_rows(sheet, None), _ABOVE_HEADER)
    width = max((i + 1 for _, cells in top for i, cell in enumerate(cells) if cell), default=1)
    if width > limits.MAX_COLUMNS:
        raise DataError(
            f"{path} has {width:,} columns on the sheet {sheet.title!r}; the limit is "
            f"{limits.MAX_COLUMNS:,}. Save only the columns that are needed."
        )
    return width


def _cell(value: Any) -> Any:
    if isinstance(value, date | time):
        return value
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)

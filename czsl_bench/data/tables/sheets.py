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
from czsl_bench.data.text import decode
from czsl_bench.errors import DataError
from czsl_bench.runtime.files import reading

Line = tuple[int, list[Any]]  # the number of a row, and its cells
HeaderScore = Callable[[Sequence[Any]], int]  # how many of the needed columns some cells name

_ABOVE_HEADER = 100  # rows of titles and notes, at most
_SEPARATORS = ",;\t|"


def read_sheet(
    path: Path, score: HeaderScore, needed: int = 3, limit: int | None = None
) -> list[Line]:
    """Return the rows from the one that is most like a header. A cell is text or a date.

    `score` counts the columns that a row names, of the `needed` ones. An empty file has no rows.
    `limit` replaces the usual limit on the bytes of a text table.
    """
    content = read_table_bytes(path, limit)
    if content.startswith(b"PK\3\4"):
        return _read_workbook(path, content, score, needed)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError(f"{path} is an old or locked Excel file. Save it as .xlsx or CSV.")
    return list(_read_text(path, decode(content), score))


def read_table_bytes(path: Path, limit: int | None = None) -> bytes:
    """Return the content of a file that is within the limit for a table."""
    limit = limit or limits.MAX_TABLE_BYTES
    with reading(path):
        if path.stat().st_size > limit:
            raise _too_large(path, limit)
        return path.read_bytes()


def _too_large(path: Path, limit: int) -> DataError:
    return DataError(
        f"{path} is over the limit of {limit // 2**20} MiB for a table. "
        "Save only the columns that are needed, as CSV."
    )


def _read_text(path: Path, text: str, score: HeaderScore) -> Iterator[Line]:
    lines = io.StringIO(text, newline=None).readlines()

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


def _later_lines(cells: list[str]) -> list[str]:
    return [line for cell in cells for line in cell.split("\n")[1:]]


def _names_a_photo(line: str, separator: str) -> bool:
    cells = line.lower().split(separator)
    return len(cells) >= 3 and any(cell.strip().endswith(tuple(SUFFIXES)) for cell in cells)


def _read_workbook(path: Path, content: bytes, score: HeaderScore, needed: int) -> list[Line]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as zipped:
            if sum(info.file_size for info in zipped.infolist()) > limits.MAX_TABLE_BYTES:
                raise _too_large(path, limits.MAX_TABLE_BYTES)
        with warnings.catch_warnings(action="ignore"):  # about styles and the like
            sheets = {title: rows for title, rows in _sheets(content, score) if rows}
    except DataError:
        raise
    except Exception as error:
        raise DataError(
            f"{path} is not a readable .xlsx workbook ({type(error).__name__}). "
            "Save it as .xlsx or CSV; if it is an archive of photos, unpack it first."
        ) from error
    tables = [title for title, rows in sheets.items() if score(rows[0][1]) >= needed]
    if len(tables) > 1:
        raise DataError(
            f"{path} has a table on each of the sheets {', '.join(map(repr, tables))}. "
            "Join them on one sheet, or hide the others."
        )
    return max(sheets.values(), key=lambda rows: score(rows[0][1]), default=[])


def _sheets(content: bytes, score: HeaderScore) -> Iterator[tuple[str, list[Line]]]:
    from openpyxl import load_workbook

    book: Any = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # some programs state a smaller range than they fill
            cells = ([_cell(value) for value in row] for row in sheet.iter_rows(values_only=True))
            rows = [(number, row) for number, row in enumerate(cells, start=1) if any(row)]
            scores = [score(row) for _, row in islice(rows, _ABOVE_HEADER)]
            yield sheet.title, rows[scores.index(max(scores)) :] if rows else []


def _cell(value: Any) -> Any:
    if isinstance(value, date | time):
        return value
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)

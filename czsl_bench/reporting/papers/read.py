"""Reads a table of figures that papers report: a file of `--quote`, or a shipped one."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from czsl_bench.config import WORLDS
from czsl_bench.data.tables.sheets import read_sheet, refuse_wide_rows
from czsl_bench.errors import ConfigError, DataError, did_you_mean
from czsl_bench.recipes import read_yaml
from czsl_bench.records import METRICS
from czsl_bench.registry import name_key
from czsl_bench.reporting.cells import MISSING, Cell
from czsl_bench.reporting.summary import Display
from czsl_bench.runtime.files import reading, shipped_folder, user_path

log = logging.getLogger("czsl_bench")

MAX_BYTES = 2**20
_FOLDER = shipped_folder("_published", "leaderboards/published")
_NAMES = ("world", "dataset", "method", "backbone")
_ERRORS = tuple(f"{name}_se" for name in METRICS)
_OPTIONAL = ("note", "version", "image_size", "topk", "train_fraction", "train_shots", *_ERRORS)
_COLUMNS = (*_NAMES, *METRICS, "source", *_OPTIONAL)
_SYNONYMS = {"seen": "S", "unseen": "U", "hm": "H", "notes": "note"}
_BY_KEY = {name_key(column): column for column in _COLUMNS} | _SYNONYMS
_SWALLOWED_ROW = re.compile(r"\n(.*[,;\t|]){7}")  # a line break, and then a whole row's separators
_NO_FIGURE = ("", "-", "--", "–", "—", "na", "n/a", "#n/a")


class Quote(NamedTuple):
    """One method's figures for one dataset and world, named and rounded as in the paper."""

    world: str
    dataset: str
    method: str
    backbone: str
    cells: tuple[Cell, ...]
    source: str  # with the paper's version, if the file gives one
    note: str
    image_size: int | None  # None: the backbone's own
    topk: int
    train_fraction: float
    train_shots: int  # 0: no limit
    display: Display = Display()

    @property
    def label(self) -> str:
        return self.display.name or self.method


@cache
def index() -> dict[str, Any]:
    """Return the list of the shipped tables, and how their names map to czsl-bench's."""
    return read_yaml(_FOLDER / "index.yaml")


def shipped_tables() -> dict[str, dict[str, Any]]:
    """Return each shipped table's `name` and `citation`, by the stem of its file."""
    return {Path(file).stem: about for file, about in index()["sources"].items()}


@cache
def shipped_figures(stem: str) -> list[Quote]:
    return _read_figures(_FOLDER / f"{stem}.csv", source=shipped_tables()[stem]["name"])


def published_figures() -> list[Quote]:
    return [figure for stem in shipped_tables() for figure in shipped_figures(stem)]


def quote_source(name: str | Path, folder: Path = Path()) -> str:
    """Return a shipped table's name as it is, or the path that `name` means from `folder`."""
    return str(name if name in shipped_tables() else (folder / user_path(name)).absolute())


def read_quotes(sources: Iterable[str]) -> list[Quote]:
    """Return the figures of shipped tables and files. One that is given twice counts once."""
    figures, shipped = [], shipped_tables()
    for source in sources:
        path = Path(source)
        with reading(path):
            if source not in shipped and not path.is_file():
                raise ConfigError(
                    f"There is no file {path} to quote.{did_you_mean(path.name, shipped)} "
                    f"Give a CSV, or one of: {', '.join(shipped)}."
                )
        figures += shipped_figures(source) if source in shipped else _read_figures(path)
    return list(dict.fromkeys(figures))


def _read_figures(path: Path, source: str = "") -> list[Quote]:
    """Return the rows of a CSV or a workbook. `source` stands in where a row names none."""
    lines = read_sheet(path, _header_score, limit=MAX_BYTES)
    if not lines:
        raise DataError(f"{path} is empty. Give it a header and a row for each figure.")
    (number, header), *body = lines
    required = [*_NAMES, *METRICS] if source else [*_NAMES, *METRICS, "source"]
    columns = _find_columns(header, required, f"{path}, row {number}")
    refuse_wide_rows(path, body, len(header))

    figures: dict[tuple[Any, ...], tuple[int, Quote]] = {}
    for number, cells in body:
        place = f"{path}, row {number}"
        values = {name: _text(cells[i]) if i < len(cells) else "" for name, i in columns.items()}
        if not any(values.values()) or _column_names(cells) == _column_names(header):
            continue
        if any(_SWALLOWED_ROW.search(str(cell)) for cell in cells):
            raise DataError(
                f"{place}: a quotation mark opens a cell that runs on into the next rows. "
                "Close or remove it."
            )
        try:
            figure = _figure(values, source)
        except ValueError as error:
            raise DataError(f"{place}: {error}.") from error
        first, earlier = figures.setdefault(figure._replace(cells=()), (number, figure))
        if earlier.cells != figure.cells:
            raise DataError(
                f"{path}, rows {first} and {number} give different figures for {figure.method} "
                "from one source. Remove one, or tell them apart by name, version or note."
            )
    if not figures:
        raise DataError(f"{path} has no figures below its header. Add a row for each.")
    return [figure for _, figure in figures.values()]


def _text(cell: Any) -> str:
    return " ".join(str(cell).split())


def _column_names(cells: Sequence[Any]) -> list[str | None]:
    return [_BY_KEY.get(name_key(str(cell))) for cell in cells]


def _header_score(cells: Sequence[Any]) -> int:
    return len({"dataset", "method", "AUC"}.intersection(_column_names(cells)))


def _find_columns(header: Sequence[Any], required: Sequence[str], place: str) -> dict[str, int]:
    columns: dict[str, int] = {}
    for i, name in enumerate(_column_names(header)):
        if name in columns:
            raise DataError(f"{place}: two columns are named {name}. Remove one.")
        if name:
            columns[name] = i
    if missing := [name for name in required if name not in columns]:
        raise DataError(
            f"{place}: there is no {missing[0]} column among {list(map(_text, header))!r:.200}. "
            f"The header must name {', '.join(required)}."
        )
    others = [_text(cell) for i, cell in enumerate(header) if i not in columns.values()]
    if any(others):
        log.warning("%s: ignoring the columns %s.", place, ", ".join(filter(None, others)))
    return columns


def _figure(values: Mapping[str, str], usual_source: str) -> Quote:
    values = dict.fromkeys(_COLUMNS, "") | dict(values)
    values["source"] = values["source"] or usual_source
    for name in (*_NAMES, "source"):
        if not values[name]:
            raise ValueError(f"the {name} is empty. Fill it in on every row")
    if re.fullmatch(r"[0-9]{1,2}(\.[0-9]+)?", values["source"]):
        raise ValueError(
            f"the source is the number {values['source']}, so the cells may have shifted. "
            "Write decimals with a point, and name the paper as the source"
        )
    world = name_key(values["world"]).removesuffix("world")
    if world not in WORLDS:
        raise ValueError(f"the world is {values['world']!r}. Write closed or open")
    cells = tuple(_cell(name, values[name], values[f"{name}_se"]) for name in METRICS)
    given = [float(cell.value) for cell in cells if cell.value != MISSING]
    if not given:
        raise ValueError(f"it has none of {', '.join(METRICS)}. Give one, or remove the row")
    if cells[0].value != MISSING and 0 < max(given) <= 1:
        raise ValueError("the figures look like fractions. Write percentages, as 46.6 for 0.466")
    version = f", version {values['version']}" if values["version"] else ""
    return Quote(
        world,
        values["dataset"],
        values["method"],
        values["backbone"],
        cells,
        source=values["source"] + version,
        note=values["note"],
        image_size=_whole_number("image_size", values["image_size"]),
        topk=_whole_number("topk", values["topk"]) or 1,
        train_fraction=float(_number("train_fraction", values["train_fraction"], 1) or 1),
        train_shots=_whole_number("train_shots", values["train_shots"]) or 0,
    )


def _cell(name: str, text: str, error: str) -> Cell:
    value, _, own_error = text.replace("+/-", "±").partition("±")
    if not (mean := _number(name, value.strip().removesuffix("%"), 100)):
        return Cell(MISSING)
    return Cell(mean, _number(f"{name}_se", (error or own_error).removesuffix("%"), 100))


def _number(name: str, text: str, most: int) -> str:
    """Return a number with the digits that were typed, or nothing for an empty cell."""
    text = text.strip()
    if text.casefold() in _NO_FIGURE:
        return ""
    digits = text.replace(",", ".")  # no figure reaches 1,000, so a comma is a decimal mark
    if not re.fullmatch(r"[0-9]*\.?[0-9]+([eE][+-]?[0-9]{1,2})?", digits) or float(digits) > most:
        raise ValueError(f"{name} is {text!r:.60}. Write a number from 0 to {most}, or nothing")
    return f"{Decimal(digits):f}"


def _whole_number(name: str, text: str) -> int | None:
    if not text:
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,4}(\.0)?", text):
        raise ValueError(f"{name} is {text!r:.60}. Write a whole number, or nothing")
    return int(float(text))

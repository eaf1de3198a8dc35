"""A table as every format receives it: plain text, laid out and ranked."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from czsl_bench.records import METRICS
from czsl_bench.reporting.cells import MISSING, Cell
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.ranking import Section
from czsl_bench.reporting.summary import Display, Summary


class Mark(NamedTuple):
    symbol: str
    meaning: str


class Result(NamedTuple):
    """A row's figures under one column heading."""

    cells: Sequence[Cell]
    summary: Summary | None = None  # None for figures that were not measured


class Row(NamedTuple):
    label: str
    marks: tuple[Mark, ...]
    details: tuple[str, ...]
    results: Sequence[Result | None]  # one for each of the table's columns
    section: str = ""  # the heading that the row stands under, if any
    display: Display = Display()
    remarks: tuple[str, ...] = ()

    def cells(self) -> list[Cell]:
        blank = [Cell(MISSING)] * len(METRICS)
        return [cell for result in self.results for cell in (result.cells if result else blank)]


class Block(NamedTuple):
    world: str
    title: str
    rows: Sequence[Row]

    def sections(self) -> dict[str, list[Row]]:
        return group_by(self.rows, lambda row: row.section)


@dataclass(frozen=True)
class Table:
    kind: str  # the HTML page filters by it
    title: str
    caption: str
    details: Sequence[str]  # the headings of the columns of text, after the rows' labels
    columns: Sequence[str]
    blocks: Sequence[Block]
    notes: Sequence[str] = ()  # sentences that belong to no mark
    metrics: Sequence[str] = METRICS  # the headings of the figures under each column
    checks: Sequence[str] = ()  # the headings of the ✓ and ✗ columns
    remarks: Sequence[str] = ()  # the headings of the columns of text after the figures
    row_heading: str = "Method"  # of the rows' labels
    label: str = ""  # for LaTeX's \ref
    bare: bool = False  # in LaTeX, a tabular with no float around it

    def symbols(self) -> dict[Mark, str]:
        """Return how each mark is written; those that share a symbol are numbered."""
        return number_marks(m for block in self.blocks for row in block.rows for m in row.marks)


def number_marks(marks: Iterable[Mark]) -> dict[Mark, str]:
    by_symbol = group_by(dict.fromkeys(marks), lambda mark: mark.symbol)
    return {
        mark: f"{symbol}{number}" if len(alike) > 1 else symbol
        for symbol, alike in sorted(by_symbol.items())
        for number, mark in enumerate(alike, 1)
    }


def join_columns(columns: Sequence[Sequence[Row]], names: Sequence[str]) -> list[Row]:
    """Join rows of one result each, by section and label, into rows that span all the columns."""
    joined: dict[tuple[object, int], list[Row | None]] = {}
    for column, rows in enumerate(columns):
        uses: Counter[object] = Counter()
        for row in rows:
            key = row.section, row.label, row.display
            uses[key] += 1
            joined.setdefault((key, uses[key]), [None] * len(columns))[column] = row
    return [_joined_row(parts, names) for parts in joined.values()]


def _joined_row(parts: Sequence[Row | None], names: Sequence[str]) -> Row:
    present = [(name, row) for name, row in zip(names, parts, strict=True) if row]
    marks = []
    for mark in dict.fromkeys(mark for _, row in present for mark in row.marks):
        where = [name for name, row in present if mark in row.marks]
        only = f" ({', '.join(where)})" if len(where) < len(present) else ""
        marks.append(Mark(mark.symbol, mark.meaning + only))
    first = present[0][1]
    details = []
    for i, detail in enumerate(first.details):
        alike = all(row.details[i] == detail for _, row in present)
        each = (row.details[i] if row else MISSING for row in parts)
        details.append(detail if alike else "/".join(each))
    results = [row.results[0] if row else None for row in parts]
    return first._replace(marks=tuple(marks), details=tuple(details), results=results)


def without_lone_heading(blocks: Sequence[Block]) -> list[Block]:
    """Drop the section heading of a table whose rows are all frozen, or all unknown."""
    sections = {row.section for block in blocks for row in block.rows}
    if sections not in ({Section.FROZEN}, {Section.UNKNOWN}):
        return list(blocks)
    return [b._replace(rows=[row._replace(section="") for row in b.rows]) for b in blocks]


def paper_order(datasets: Iterable[str]) -> list[str]:
    """Put the three benchmarks first, as papers do."""
    usual = {"mit-states": 0, "ut-zappos": 1, "cgqa": 2}
    return sorted(set(datasets), key=lambda name: (usual.get(name, len(usual)), name))


def world_title(world: str, feasibility: str = "") -> str:
    return f"{world.capitalize()} world" + (f", feasibility: {feasibility}" if feasibility else "")

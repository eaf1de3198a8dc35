"""A table as every format receives it: plain text, laid out and ranked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from czsl_bench.records import METRICS
from czsl_bench.reporting.entries import Entry, group_by

MISSING = "–"


class Cell(NamedTuple):
    value: str
    error: str = ""
    place: int = 0  # 1 for the best of its ranking and 2 for the second


class Mark(NamedTuple):
    symbol: str
    meaning: str


class Result(NamedTuple):
    """A row's S, U, H and AUC under one column heading."""

    cells: Sequence[Cell]
    entry: Entry | None = None  # None for figures that were not measured


class Row(NamedTuple):
    label: str
    marks: tuple[Mark, ...]
    detail: str
    results: Sequence[Result | None]  # as the table's columns

    def cells(self) -> list[Cell]:
        blank = [Cell(MISSING)] * len(METRICS)
        return [cell for result in self.results for cell in (result.cells if result else blank)]


class Block(NamedTuple):
    world: str
    title: str
    rows: Sequence[Row]


@dataclass(frozen=True)
class Table:
    kind: Literal["measured", "difference", "reported"]
    title: str
    caption: str
    detail: str  # the heading over the rows' details
    columns: Sequence[str]
    blocks: Sequence[Block]

    def symbols(self) -> dict[Mark, str]:
        """Return how each mark is written; those that share a symbol are numbered."""
        marks = sorted({mark for block in self.blocks for row in block.rows for mark in row.marks})
        return {
            mark: f"{symbol}{number}" if len(alike) > 1 else symbol
            for symbol, alike in group_by(marks, lambda mark: mark.symbol).items()
            for number, mark in enumerate(alike, 1)
        }


def paper_order(datasets: Iterable[str]) -> list[str]:
    """Put the three benchmarks first, as papers do."""
    usual = {"mit-states": 0, "ut-zappos": 1, "cgqa": 2}
    return sorted(set(datasets), key=lambda name: (usual.get(name, len(usual)), name))


def world_title(world: str, feasibility: str = "") -> str:
    return f"{world.capitalize()} world" + (f", feasibility: {feasibility}" if feasibility else "")


def one_line(text: str) -> str:
    """Replace line breaks and other control characters, which no format can hold in a cell."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)

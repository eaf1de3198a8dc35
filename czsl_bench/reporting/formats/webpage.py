"""One HTML page that needs no other file. Its script only sorts, filters and highlights."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from czsl_bench.config import WORLDS
from czsl_bench.records import Curve
from czsl_bench.reporting.cells import MISSING, Cell, one_line
from czsl_bench.reporting.summary import Summary
from czsl_bench.reporting.tables.layout import Result, Row, Table

_SIDE = 280  # of the plotting area, in the chart's units


class Chart(NamedTuple):
    ticks: list[tuple[int, int]]  # a position on either axis, and its accuracy in %
    curves: list[tuple[str, str]]  # each row's label and SVG path, in the order of the rows


class Panel(NamedTuple):
    """The rows that are ranked together, so that sorting never mixes two rankings."""

    dataset: str
    world: str
    title: str
    rows: list[tuple[Row, Result]]
    chart: Chart | None


class BarPlot(NamedTuple):
    """Published beside measured AUC, in one world."""

    world: str
    names: list[str]  # of each row's bars
    rows: list[tuple[Row, list[Cell]]]
    longest: float  # of both worlds, so that they share a scale


def webpage(tables: Sequence[Table]) -> str:
    return _template().render(
        tables=tables,
        panels=_panels,
        bar_plots=_bar_plots,
        costs=["Parameters", "Time", "Memory"],
        missing=MISSING,
        side=_SIDE,
    )


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("czsl_bench.reporting", "formats"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["duration"] = lambda s: _scaled(s, [(3600, "h"), (60, "min"), (1, "s")])
    environment.filters["size"] = lambda size: _scaled(size, [(1e9, "GB"), (1e6, "MB")])
    return environment.get_template("page.html")


def _printable(value: Any) -> Any:
    return one_line(value) if type(value) is str else value  # a macro's markup is a subclass


def _scaled(value: float, units: Sequence[tuple[float, str]]) -> str:
    size, name = next((unit for unit in units if value >= unit[0]), units[-1])
    return f"{value / size:.1f} {name}"


def _panels(table: Table) -> Iterator[Panel]:
    for column, dataset in enumerate(table.columns):
        for block in table.blocks:
            for section, own in block.sections().items():
                rows = [(row, result) for row in own if (result := row.results[column])]
                summaries = [result.summary for _, result in rows if result.summary]
                title = ": ".join(filter(None, [dataset, block.title]))
                title += f". {section}" if section else ""
                if rows:
                    chart = _chart(summaries) if summaries else None
                    yield Panel(dataset, block.world, title, rows, chart)


def _bar_plots(table: Table) -> Iterator[BarPlot]:
    if table.kind != "overview":
        return
    rows = [row for block in table.blocks for row in block.rows]
    figures = [float(cell.value) for row in rows for cell in row.cells() if cell.value != MISSING]
    for world in WORLDS:
        own = [i for i, name in enumerate(table.metrics) if name.lower().startswith(world)]
        bars = [(row, [row.cells()[i] for i in own]) for row in rows]
        if shown := [each for each in bars if any(cell.value != MISSING for cell in each[1])]:
            yield BarPlot(world, [table.metrics[i] for i in own], shown, max(figures) or 1)


def _chart(summaries: Sequence[Summary]) -> Chart:
    curves = [[run.curves[summary.ranking.world] for run in summary.runs] for summary in summaries]
    highest = max(max([0, *curve.seen, *curve.unseen]) for seeds in curves for curve in seeds)
    top = next((top for top in (5, 10, 25, 50, 75) if 100 * highest <= top), 100)
    ticks = [(_SIDE * step // 5, top * step // 5) for step in range(6)]
    paths = ["".join(_path(curve, 100 * _SIDE / top) for curve in seeds) for seeds in curves]
    return Chart(
        ticks, [(summary.label, path) for summary, path in zip(summaries, paths, strict=True)]
    )


def _path(curve: Curve, scale: float) -> str:
    pairs = zip(curve.seen, curve.unseen, strict=True)
    points = (f"{x * scale:.1f} {_SIDE - y * scale:.1f}" for x, y in pairs)
    line = " ".join(dict.fromkeys(points))
    return f"M{line}h0" if line else ""  # h0 draws a curve of one point as a dot

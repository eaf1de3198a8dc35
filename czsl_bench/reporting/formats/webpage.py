"""One HTML page that needs no other file. Its script only sorts, filters and highlights."""

import html
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from string import Template

from czsl_bench.records import METRICS
from czsl_bench.reporting.entries import Entry
from czsl_bench.reporting.layout import MISSING, Block, Cell, Mark, Result, Row, Table, one_line

_COSTS = ("Parameters", "Time", "Memory")
_PLOT = 280  # the side of the plotting area, in the chart's units


def webpage(tables: Sequence[Table]) -> str:
    page, style, script = (
        Path(__file__).with_name(f"page.{suffix}").read_text(encoding="utf-8")
        for suffix in ("html", "css", "js")
    )
    body = "\n".join(line for table in tables for line in _section(table))
    return Template(page).substitute(style=style, script=script, body=body)


def _section(table: Table) -> Iterator[str]:
    """Give each dataset and world a panel, so that sorting never mixes two rankings."""
    symbols = table.symbols()
    yield f"<section><h2>{_escape(table.title)}</h2><p>{_escape(table.caption)}</p>"
    for column, dataset in enumerate(table.columns):
        for block in table.blocks:
            rows = [(row, result) for row in block.rows if (result := row.results[column])]
            if rows:
                yield from _panel(table, block, dataset, rows, symbols)
    yield from (f"<p>{s} {_escape(mark.meaning)}</p>" for mark, s in symbols.items())
    yield "</section>"


def _panel(
    table: Table,
    block: Block,
    dataset: str,
    rows: Sequence[tuple[Row, Result]],
    symbols: dict[Mark, str],
) -> Iterator[str]:
    entries = [result.entry for _, result in rows if result.entry]
    headings = ["Method", table.detail, *METRICS, *(_COSTS if entries else ())]
    yield (
        f'<article data-kind="{table.kind}" data-world="{block.world}" '
        f'data-dataset="{_escape(dataset)}"><h3>{_escape(dataset)}: {_escape(block.title)}</h3>'
    )
    yield '<div class="rows"><table><thead><tr>'
    yield "".join(f'<th scope="col"><button>{name}</button></th>' for name in headings)
    yield "</tr></thead><tbody>"
    for row, result in rows:
        marks = (f'<sup title="{_escape(m.meaning)}">{symbols[m]}</sup>' for m in row.marks)
        label = f"{_escape(row.label)}{''.join(marks)}"
        cells = [f"<td>{_escape(row.detail)}</td>", *map(_cell, result.cells)]
        if entry := result.entry:
            label = f'<label><input type="checkbox">{label}</label>'
            cells = [_number(len(entry.records), str(len(entry.records))), *cells[1:]]
            cells += _costs(entry)
        yield (
            f'<tr data-name="{_escape(row.label)}">'
            f'<th scope="row">{label}</th>{"".join(cells)}</tr>'
        )
    yield "</tbody></table></div>"
    if entries:
        yield from _chart(entries)
    yield "</article>"


def _cell(cell: Cell) -> str:
    if cell.value == MISSING:
        return f"<td>{MISSING}</td>"
    value = (cell.value, f"<b>{cell.value}</b>", f"<u>{cell.value}</u>")[cell.place]
    error = f"<small> ± {cell.error}</small>" if cell.error else ""
    return _number(float(cell.value), value + error)


def _number(value: float, shown: str, title: str = "") -> str:
    tooltip = f' title="{_escape(title)}"' if title else ""
    return f'<td data-value="{value:.10g}"{tooltip}>{shown}</td>'


def _costs(entry: Entry) -> list[str]:
    seconds, memory = entry.mean_cost("wall_seconds"), entry.mean_cost("peak_memory_bytes")
    count = entry.trained_parameters
    return [
        _number(count, f"{count:,}", "trained parameters"),
        _number(seconds, _scaled(seconds, [(3600, "h"), (60, "min"), (1, "s")]), entry.hardware),
        _number(memory, _scaled(memory, [(1e9, "GB"), (1e6, "MB")]), entry.hardware),
    ]


def _scaled(value: float, units: Sequence[tuple[float, str]]) -> str:
    size, name = next((unit for unit in units if value >= unit[0]), units[-1])
    return f"{value / size:.1f} {name}"


def _chart(entries: Sequence[Entry]) -> Iterator[str]:
    curves = [[r["curves"][entry.ranking.world] for r in entry.records] for entry in entries]
    highest = max(max([0, *c["seen"], *c["unseen"]]) for seeds in curves for c in seeds)
    top = next(top for top in (5, 10, 25, 50, 75, 100) if 100 * highest <= top)
    yield '<figure><svg viewBox="-44 -10 340 330" role="img" aria-label="Seen–unseen curves">'
    for step in range(6):
        at, tick = _PLOT * step // 5, top * step // 5
        yield (
            f'<path class="grid" d="M{at} 0V{_PLOT}M0 {at}H{_PLOT}"/>'
            f'<text x="{at}" y="{_PLOT + 16}">{tick}</text>'
            f'<text x="-14" y="{_PLOT - at + 4}">{tick}</text>'
        )
    yield f'<text x="{_PLOT // 2}" y="{_PLOT + 35}">Seen accuracy (%)</text>'
    yield f'<text transform="rotate(-90)" x="-{_PLOT // 2}" y="-32">Unseen accuracy (%)</text>'
    for entry, seeds in zip(entries, curves, strict=True):  # in the order of the rows
        path = "".join(_trace(c["seen"], c["unseen"], 100 * _PLOT / top) for c in seeds)
        yield f'<path class="curve" d="{path}"><title>{_escape(entry.label)}</title></path>'
    yield "</svg><figcaption>The standard curve of each seed. Tick rows to colour theirs."
    yield "</figcaption></figure>"


def _trace(seen: Iterable[float], unseen: Iterable[float], scale: float) -> str:
    points = (f"{x * scale:.1f} {_PLOT - y * scale:.1f}" for x, y in zip(seen, unseen, strict=True))
    line = " ".join(dict.fromkeys(points))
    return f"M{line}h0" if line else ""  # h0 draws a curve of one point as a dot


def _escape(text: str) -> str:
    return html.escape(one_line(text))

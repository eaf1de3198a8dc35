"""Lays out how far measured runs lie from their published figures, and what differs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from czsl_bench.reporting.cells import MISSING, Cell
from czsl_bench.reporting.groups import group_by, in_all
from czsl_bench.reporting.papers.departures import departures, mask_departure
from czsl_bench.reporting.papers.match import differences, published_for
from czsl_bench.reporting.summary import Summary
from czsl_bench.reporting.tables.layout import Mark, Result, Row, Table, join_columns
from czsl_bench.reporting.tables.notes import several_datasets
from czsl_bench.reporting.tables.quoted import note_marks


def difference_table(measured: Table) -> Table | None:
    """Return the published figures of the methods in `measured`, and the distance from each."""
    blocks = []
    for block in measured.blocks:
        rows = [line for row in block.rows for line in _against_published(row, measured.columns)]
        if rows:
            blocks.append(block._replace(rows=rows))
    if not blocks:
        return None
    results = (result for block in measured.blocks for row in block.rows for result in row.results)
    summaries = [result.summary for result in results if result and result.summary]
    return replace(
        measured,
        kind="difference",
        title=f"{measured.title}, against reported figures",
        caption="Differences are measured minus reported, in points. A paper may choose its "
        "epoch by another rule.",
        details=["Source"],
        checks=(),
        blocks=blocks,
        notes=_departure_notes(list(filter(published_for, summaries))),
    )


def _departure_notes(summaries: Sequence[Summary]) -> list[str]:
    shared = in_all(map(departures, summaries))
    with_dataset = several_datasets(summaries)
    notes = [f"Departures from the paper: {'; '.join(shared)}."] if shared else []
    for summary in summaries:
        where = f" on {summary.ranking.data.name}" if with_dataset else ""
        if own := [each for each in departures(summary) if each not in shared]:
            notes.append(f"Departures of {summary.label}{where}: {'; '.join(own)}.")
    return list(dict.fromkeys(notes))


def _against_published(row: Row, names: Sequence[str]) -> Iterator[Row]:
    found = [
        (column, result.summary, figure)
        for column, result in enumerate(row.results)
        if result and result.summary
        for figure in published_for(result.summary)
    ]
    for source, own in group_by(found, lambda each: each[2].source).items():
        reported: list[list[Row]] = [[] for _ in names]
        gaps: list[list[Row]] = [[] for _ in names]
        for column, summary, figure in own:
            label, result = f"{figure.method}, reported", Result(figure.cells)
            reported[column] = [Row(label, note_marks(figure), (source,), [result], row.section)]
            label = f"{row.label}, difference"
            result = Result(list(map(_signed, differences(summary, figure), figure.cells)))
            marks = (Mark("§", mask_departure(summary)),) if figure.world == "open" else ()
            gaps[column] = [Row(label, marks, (source,), [result], row.section)]
        yield from join_columns(reported, names)
        yield from join_columns(gaps, names)


def _signed(difference: float | None, reported: Cell) -> Cell:
    if difference is None:
        return Cell(MISSING)
    digits = len(reported.value.partition(".")[2])
    return Cell(f"{difference:+z.{digits}f}")

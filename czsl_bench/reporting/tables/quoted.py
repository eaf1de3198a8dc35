"""Lays out figures from papers, and how far measured runs lie from them. None is ever ranked."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from czsl_bench.reporting.cells import MISSING, Cell
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.papers.match import differences, published_for
from czsl_bench.reporting.papers.read import Quote, shipped_figures, shipped_tables
from czsl_bench.reporting.ranking import Section
from czsl_bench.reporting.tables.layout import (
    Block,
    Mark,
    Result,
    Row,
    Table,
    join_columns,
    paper_order,
    world_title,
)
from czsl_bench.reporting.tables.notes import shared_marks

DATASETS_PER_TABLE = 3  # as many as fit across a page


def quoted_row(figure: Quote) -> Row:
    """Return a figure as a row of one result, to stand among measured rows."""
    marks = (_source_mark(figure), *_note_marks(figure))
    return Row(
        figure.label, marks, (MISSING,), [Result(figure.cells)], Section.QUOTED, figure.display
    )


def _source_mark(figure: Quote) -> Mark:
    return Mark("*", f"quoted from {figure.source}")


def _note_marks(figure: Quote) -> tuple[Mark, ...]:
    return tuple(Mark("¶", note) for note in figure.note.split("; ") if note)


def reported_tables() -> Iterator[Table]:
    """Yield the shipped tables, with a row for each method and backbone."""
    for stem, about in shipped_tables().items():
        figures = shipped_figures(stem)
        every_dataset = paper_order(figure.dataset for figure in figures)
        title = f"Reported in {about['name']}"
        caption = f"Reported, not measured here, and not ranked. In %, from {about['citation']}"
        for start in range(0, len(every_dataset), DATASETS_PER_TABLE):
            datasets = every_dataset[start : start + DATASETS_PER_TABLE]
            shown = (figure for figure in figures if figure.dataset in datasets)
            blocks = [
                Block(world, world_title(world), _reported_rows(own, datasets, about["name"]))
                for world, own in group_by(shown, lambda figure: figure.world).items()
            ]
            yield Table("reported", title, caption, ["Backbone"], datasets, blocks)


def _reported_rows(figures: Sequence[Quote], datasets: Sequence[str], source: str) -> list[Row]:
    def row(figure: Quote) -> Row:
        marks = _note_marks(figure)
        if figure.source != source:
            marks = (_source_mark(figure), *marks)
        return Row(figure.method, marks, (figure.backbone,), [Result(figure.cells)])

    rows = []
    for own in group_by(figures, lambda figure: (figure.method, figure.backbone)).values():
        columns = [[row(f) for f in own if f.dataset == dataset] for dataset in datasets]
        rows += join_columns(columns, datasets)
    return rows


def difference_table(measured: Table) -> Table | None:
    """Return the published figures of the methods in `measured`, and the distance from each."""
    blocks = []
    for block in measured.blocks:
        rows = [line for row in block.rows for line in _against_published(row, measured.columns)]
        if rows:
            blocks.append(block._replace(rows=rows))
    if not blocks:
        return None
    results = (result for b in measured.blocks for row in b.rows for result in row.results)
    summaries = [result.summary for result in results if result and result.summary]
    return replace(
        measured,
        kind="difference",
        title=f"{measured.title}, against reported figures",
        caption="Differences are measured minus reported, in points. A paper's split, selection "
        "rule and feasibility source may differ from those used here.",
        details=["Source"],
        blocks=blocks,
        notes=list(shared_marks(summaries).values()),
    )


def _against_published(row: Row, names: Sequence[str]) -> Iterator[Row]:
    found = [
        (column, result.summary, figure)
        for column, result in enumerate(row.results)
        if result and result.summary
        for figure in published_for(result.summary)
    ]
    for source, own in group_by(found, lambda each: each[2].source).items():
        reported: list[list[Row]] = [[] for _ in names]
        gaps: list[Result | None] = [None] * len(names)
        for column, summary, figure in own:
            label, marks = f"{figure.method}, reported", _note_marks(figure)
            reported[column] = [Row(label, marks, (source,), [Result(figure.cells)], row.section)]
            gaps[column] = Result(list(map(_signed, differences(summary, figure), figure.cells)))
        yield from join_columns(reported, names)
        yield Row(f"{row.label}, difference", row.marks, (source,), gaps, row.section)


def _signed(difference: float | None, reported: Cell) -> Cell:
    if difference is None:
        return Cell(MISSING)
    digits = len(reported.value.partition(".")[2])
    return Cell(f"{difference:+z.{digits}f}")

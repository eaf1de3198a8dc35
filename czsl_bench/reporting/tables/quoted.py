"""Lays out figures from papers. None is ever ranked."""

from collections.abc import Iterator, Sequence

from czsl_bench.reporting.cells import MISSING
from czsl_bench.reporting.groups import group_by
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

DATASETS_PER_TABLE = 3  # as many as fit across a page


def quoted_row(figure: Quote) -> Row:
    """Return a figure as a row of one result, to stand among measured rows."""
    marks = (_source_mark(figure), *note_marks(figure))
    section = Section.OTHER_BACKBONES if figure.display.other_backbone else Section.QUOTED
    return Row(figure.label, marks, (MISSING,), [Result(figure.cells)], section, figure.display)


def _source_mark(figure: Quote) -> Mark:
    return Mark("*", f"quoted from {figure.source}")


def note_marks(figure: Quote) -> tuple[Mark, ...]:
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
        marks = note_marks(figure)
        if figure.source != source:
            marks = (_source_mark(figure), *marks)
        return Row(figure.method, marks, (figure.backbone,), [Result(figure.cells)])

    rows = []
    for own in group_by(figures, lambda figure: (figure.method, figure.backbone)).values():
        columns = [[row(f) for f in own if f.dataset == dataset] for dataset in datasets]
        rows += join_columns(columns, datasets)
    return rows

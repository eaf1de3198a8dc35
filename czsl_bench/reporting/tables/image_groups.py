"""Accuracy by what training showed of an image's attribute and object."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from czsl_bench.reporting.cells import MISSING, Cell, metric_cells
from czsl_bench.reporting.summary import Summary
from czsl_bench.reporting.tables.layout import Result, Row, Table

_HEADINGS = {
    "seen": "Seen",
    "unseen_pair": "Unseen pair",
    "unseen_attr": "Unseen attribute",
    "unseen_obj": "Unseen object",
    "unseen_both": "Both unseen",
}


def group_tables(measured: Table) -> Iterator[Table]:
    """Yield a table for each column group of `measured` whose records have groups."""
    for column, name in enumerate(measured.columns):
        blocks = [
            block._replace(rows=rows)
            for block in measured.blocks
            if (rows := list(_rows(block.rows, column)))
        ]
        if blocks:
            yield replace(
                measured,
                kind="groups",
                title=f"Accuracy by group, {name}",
                caption="Test accuracy in %, at the bias of the best exact H, for the runs of "
                "the table above. An unseen attribute or object never occurs in training.",
                details=["n"],
                columns=[name],
                metrics=list(_HEADINGS.values()),
                blocks=blocks,
                notes=(),
            )


def _rows(rows: Sequence[Row], column: int) -> Iterator[Row]:
    for row in rows:
        result = row.results[column]
        if result and result.summary and result.summary.groups:
            seeds = str(len(result.summary.seeds))
            yield row._replace(details=(seeds,), results=[Result(_cells(result.summary))])


def _cells(summary: Summary) -> list[Cell]:
    return [
        metric_cells([summary.groups[name]], name)[0] if name in summary.groups else Cell(MISSING)
        for name in _HEADINGS
    ]

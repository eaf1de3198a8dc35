"""Chooses what a leaderboard holds, and hands it to a format."""

from collections.abc import Iterator, Sequence

from czsl_bench.reporting.entries import Entry
from czsl_bench.reporting.formats.latex import latex
from czsl_bench.reporting.formats.markdown import markdown
from czsl_bench.reporting.formats.spreadsheet import spreadsheet
from czsl_bench.reporting.formats.webpage import webpage
from czsl_bench.reporting.layout import Table
from czsl_bench.reporting.measured import measured_tables
from czsl_bench.reporting.reported import (
    difference_table,
    reported_figures,
    reported_tables,
    twins,
)

FORMATS = {"markdown": ".md", "latex": ".tex", "csv": ".csv", "html": ".html"}


def document(entries: Sequence[Entry], format: str, mode: str, *, published: bool = False) -> str:
    """With `published` it holds every reported figure, and otherwise only the entries' twins."""
    if format == "csv":
        twinned = [twin for entry in entries for twin in twins(entry) if mode == "standard"]
        reported = reported_figures() if published else list(dict.fromkeys(twinned))
        return spreadsheet(entries, reported, mode)
    shown = [*tables(entries, mode), *(reported_tables() if published else ())]
    if format == "markdown":
        return markdown(shown)
    return latex(shown) if format == "latex" else webpage(shown)


def tables(entries: Sequence[Entry], mode: str) -> Iterator[Table]:
    for table in measured_tables(entries, mode):
        yield table
        # Papers print the standard metrics, so the exact ones have no twins.
        if mode == "standard" and (against_twins := difference_table(table)):
            yield against_twins

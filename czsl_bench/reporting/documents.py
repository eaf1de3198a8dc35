"""Chooses what a leaderboard holds, and hands it to a format."""

from collections.abc import Iterator, Sequence

from czsl_bench.reporting.figures import Reported
from czsl_bench.reporting.formats.latex import latex
from czsl_bench.reporting.formats.markdown import GITHUB_UNDERLINE, markdown
from czsl_bench.reporting.formats.spreadsheet import spreadsheet
from czsl_bench.reporting.formats.webpage import webpage
from czsl_bench.reporting.layout import Table
from czsl_bench.reporting.measured import measured_tables
from czsl_bench.reporting.published import published_figures, published_for
from czsl_bench.reporting.reported import difference_table, reported_tables
from czsl_bench.reporting.selection import Selection

FORMATS = {"markdown": ".md", "latex": ".tex", "csv": ".csv", "html": ".html"}


def leaderboard_document(selection: Selection, format: str, *, all_published: bool = False) -> str:
    """Return the measured tables, and the published figures of their methods or of every method."""
    if format == "csv":
        own = [figure for entry in selection.entries for figure in published_for(entry)]
        reported = published_figures() if all_published else own
        return spreadsheet(selection.entries, _quotes(selection) + reported, differences=True)
    shown = list(tables_with_differences(selection))
    if all_published:
        shown += reported_tables()
    if format == "markdown":
        return markdown(shown)
    return latex(shown) if format == "latex" else webpage(shown)


def tables_with_differences(selection: Selection) -> Iterator[Table]:
    for table in measured_tables(selection):
        yield table
        if differences := difference_table(table):
            yield differences


def table_file_document(selections: Sequence[Selection], format: str) -> str:
    """Return the tables that a table file describes, and no others."""
    if format == "csv":
        entries = [entry for each in selections for entry in each.entries]
        quotes = [figure for each in selections for figure in _quotes(each)]
        return spreadsheet(entries, quotes, differences=False)
    if format == "html":  # the page gives each world a panel of its own
        stacked = {"side_by_side": False}
        selections = [s._replace(spec=s.spec.model_copy(update=stacked)) for s in selections]
    shown = [table for each in selections for table in measured_tables(each)]
    if format == "markdown":
        return markdown(shown, GITHUB_UNDERLINE)
    return latex(shown) if format == "latex" else webpage(shown)


def _quotes(selection: Selection) -> list[Reported]:
    return [figure for figures in selection.quotes.values() for figure in figures]

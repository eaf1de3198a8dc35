"""Writes boards and tables as text."""

from collections.abc import Sequence
from pathlib import Path

from czsl_bench.errors import ConfigError, did_you_mean
from czsl_bench.reporting.board import Board
from czsl_bench.reporting.formats.latex import latex
from czsl_bench.reporting.formats.markdown import markdown
from czsl_bench.reporting.formats.spreadsheet import plain_grid, spreadsheet
from czsl_bench.reporting.formats.webpage import webpage
from czsl_bench.reporting.tables import tables
from czsl_bench.reporting.tables.layout import Table

FORMATS = {"markdown": ".md", "latex": ".tex", "csv": ".csv", "html": ".html"}


def format_of(output: Path | None, format: str | None = None) -> str:
    """Return the format that was named, else that of the output's suffix, else markdown."""
    suffix = output.suffix.lower() if output else None
    format = format or next((name for name in FORMATS if FORMATS[name] == suffix), "markdown")
    if format not in FORMATS:
        raise ConfigError(
            f"Unknown format {format!r}.{did_you_mean(format, FORMATS)} "
            f"Choose one of: {', '.join(FORMATS)}."
        )
    return format


def write(boards: Sequence[Board], format: str, underline: str = "u") -> str:
    if format == "csv":
        return spreadsheet(boards)
    if format == "html":  # the page gives each world a panel of its own
        stacked = {"side_by_side": False}
        boards = [board._replace(spec=board.spec.model_copy(update=stacked)) for board in boards]
    return write_tables([table for board in boards for table in tables(board)], format, underline)


def write_tables(shown: Sequence[Table], format: str, underline: str = "u") -> str:
    if format == "markdown":
        return markdown(shown, underline)
    return {"latex": latex, "csv": plain_grid, "html": webpage}[format](shown)

"""Turns result records into a leaderboard."""

from collections.abc import Iterable
from pathlib import Path

from czsl_bench.errors import DataError
from czsl_bench.files import write_text
from czsl_bench.reporting.collect import collect
from czsl_bench.reporting.entries import make_entries
from czsl_bench.reporting.formats.markdown import markdown
from czsl_bench.reporting.measured import measured_tables
from czsl_bench.reporting.records import Record


def render(records: Iterable[Record], format: str = "markdown", metric: str = "standard") -> str:
    """Return the leaderboard of records that are already in memory."""
    found = [(f"record {i}", record) for i, record in enumerate(records, 1)]
    return markdown(list(measured_tables(make_entries(found, metric), metric)))


def leaderboard(
    results: Iterable[str | Path] = (),
    *,
    format: str | None = None,
    metric: str = "standard",
    output: str | Path | None = None,
    check: bool = False,
) -> str:
    """Return the leaderboard of the records in `results`, and write it to `output` if given."""
    found = collect([Path(path) for path in results or ["results"]])
    text = markdown(list(measured_tables(make_entries(found, metric), metric)))
    if output and check and Path(output).read_text(encoding="utf-8") != text:
        raise DataError(f"{output} is stale. Run the command without --check.")
    if output and not check:
        write_text(Path(output), text)
    return text

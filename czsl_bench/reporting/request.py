"""Reads the files of --quote and --table, and selects what they ask for."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from czsl_bench.errors import ConfigError, did_you_mean
from czsl_bench.reporting.entry import Entry
from czsl_bench.reporting.figures import Reported, read_figures
from czsl_bench.reporting.published import shipped_figures, shipped_tables
from czsl_bench.reporting.selection import Selection, select
from czsl_bench.reporting.table_file import TableSpec, read_table_file
from czsl_bench.runtime.files import reading, user_path


def quote_path(name: str | Path, folder: Path = Path()) -> Path | None:
    """Return the file that `name` means from `folder`, or None for a shipped table."""
    return None if name in shipped_tables() else folder / user_path(name)


def read_quotes(names: Iterable[str | Path], folder: Path = Path()) -> list[Reported]:
    figures = []
    for name in names:
        path = quote_path(name, folder)
        if path is None:
            figures += shipped_figures(str(name))
            continue
        with reading(path):
            exists = path.is_file()
        if not exists:
            shipped = shipped_tables()
            raise ConfigError(
                f"There is no file {path} to quote.{did_you_mean(str(name), shipped)} "
                f"Give a CSV, or one of: {', '.join(shipped)}."
            )
        figures += read_figures(path)
    return figures


def selections(
    entries: Sequence[Entry],
    table: Path | None,
    quotes: Sequence[Reported] = (),
    methods: Sequence[str] = (),
    datasets: Sequence[str] = (),
) -> list[Selection]:
    """Return what each table of the file shows, or one selection if there is no file."""
    found: list[Selection] = []
    for spec in read_table_file(table) if table else [TableSpec()]:
        if spec.fallback and any(each.entries for each in found):
            continue
        if datasets:
            headings = {name: spec.datasets.get(name, name) for name in datasets}
            spec = spec.model_copy(update={"datasets": headings})
        own = read_quotes(spec.quote, table.parent) if table else []
        figures = list(dict.fromkeys([*own, *quotes]))
        if figures and any(entry.mode != "standard" for entry in entries):
            raise ConfigError(
                "Papers print the standard metrics, so no quoted row can stand beside exact ones. "
                "Leave out --metric exact, or the quoted files."
            )
        found.append(select(entries, spec, figures, methods))
    return found

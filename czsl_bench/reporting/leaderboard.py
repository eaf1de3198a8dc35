"""Turns result records into a leaderboard, and writes or checks its files."""

import logging
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from czsl_bench.config import MODES, listed
from czsl_bench.errors import ConfigError, DataError, did_you_mean
from czsl_bench.records import Record, RecordDict, parse_record
from czsl_bench.reporting.checkout import (
    NO_RECORDS,
    committed_records,
    find_checkout,
    generated_files,
)
from czsl_bench.reporting.collect import collect
from czsl_bench.reporting.documents import FORMATS, leaderboard_document, table_file_document
from czsl_bench.reporting.entries import make_entries, warn_of_mixed_code
from czsl_bench.reporting.request import quote_path, read_quotes, selections
from czsl_bench.reporting.selection import select
from czsl_bench.runtime.files import output_path, user_path, write_text

log = logging.getLogger("czsl_bench")


def render(
    records: Iterable[RecordDict], format: str = "markdown", metric: str = "standard"
) -> str:
    """Return the leaderboard of records that are in memory, such as those that `run` returns."""
    _check_choices(format, metric)
    found = []
    for number, record in enumerate(records, 1):
        source = f"record {number}"
        found.append((source, parse_record(record, source, Record)))
    entries = make_entries(found, metric)
    warn_of_mixed_code(entries)
    return leaderboard_document(select(entries), format)


def leaderboard(
    results: str | Path | Iterable[str | Path] = (),
    *,
    format: str | None = None,
    metric: str = "standard",
    output: str | Path | None = None,
    check: bool = False,
    methods: str | Iterable[str] | None = None,
    datasets: str | Iterable[str] | None = None,
    quote: str | Path | Iterable[str | Path] | None = None,
    table: str | Path | None = None,
) -> str:
    """Return the leaderboard of the records in `results`, and write it to `output` if given.

    `format` defaults to that of the output's suffix, else markdown. Without `results` it reads a
    checkout's committed records, or results/ outside one. With no `output` and none of the last
    four options either, it regenerates the checkout's files. `check` writes nothing, and raises
    `DataError` if a file is stale.

    `methods` and `datasets` choose among the records. `quote` names files of figures from papers,
    to stand beside the measured rows. `table` is a YAML file that names and orders the rows.
    """
    paths = [user_path(path) for path in _one_or_several(results)]
    quoted = _one_or_several(quote or ())
    table_file = None if table is None else user_path(table)
    method_names = [] if methods is None else listed("methods", methods)
    dataset_names = [] if datasets is None else listed("datasets", datasets)
    target = None if output is None else _target(output, [table_file, *map(quote_path, quoted)])
    suffix = target.suffix.lower() if target else None
    format = format or next((name for name in FORMATS if FORMATS[name] == suffix), "markdown")
    _check_choices(format, metric)
    root = None if paths else find_checkout(Path.cwd())
    customised = any([method_names, dataset_names, quoted, table_file])
    if check and not target and (customised or not root):
        raise ConfigError("--check needs a file to compare with. Name it with --output.")

    quotes = read_quotes(quoted)
    found = committed_records(root) if root else _find(paths)
    entries = make_entries(found, metric)
    shown = selections(entries, table_file, quotes, method_names, dataset_names)
    warn_of_mixed_code(entry for each in shown for entry in each.entries)
    if table_file:
        for name in (name for each in shown for name in each.spec.quote):
            _protect(target, quote_path(name, table_file.parent))
        text = table_file_document(shown, format) or NO_RECORDS
    else:
        text = leaderboard_document(shown[0], format) or NO_RECORDS

    if target:
        _refresh({target: text}, check)
    elif root and not customised:
        standard, exact = make_entries(found, "standard"), make_entries(found, "exact")
        _refresh(generated_files(root, standard, exact), check)
    return text


def _one_or_several(given: str | Path | Iterable[str | Path]) -> list[str | Path]:
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def _check_choices(format: str, metric: str) -> None:
    options: list[tuple[str, str, Collection[str]]]
    options = [("format", format, FORMATS), ("metric", metric, MODES)]
    for option, value, choices in options:
        if value not in choices:
            raise ConfigError(
                f"Unknown {option} {value!r}.{did_you_mean(value, choices)} "
                f"Choose one of: {', '.join(choices)}."
            )


def _target(output: str | Path, inputs: Iterable[Path | None]) -> Path:
    path = output_path(output)
    for each in inputs:
        _protect(path, each)
    if path.suffix.lower() == ".json":
        raise ConfigError(
            f"--output {path} is named like a result record, and could overwrite one. "
            f"End its name with one of: {', '.join(FORMATS.values())}."
        )
    return path


def _protect(target: Path | None, source: Path | None) -> None:
    if target and source and target.resolve() == source.resolve():
        raise ConfigError(f"--output {target} would overwrite an input. Choose another name.")


def _find(paths: Sequence[Path]) -> list[tuple[str, Record]]:
    if not paths and not Path("results").is_dir():
        raise DataError(
            "There is no results folder here. Make one with `czsl-bench run`, "
            "or name the folders or files that hold your records."
        )
    if not (found := collect(paths or [Path("results")])):
        raise DataError("No result records were found. Name the --out folder of a finished run.")
    return found


def _refresh(files: Mapping[Path, str], check: bool) -> None:
    stale = [path for path, text in files.items() if not _holds(path, text)]
    if check and stale:
        raise DataError(
            f"Stale or missing: {', '.join(map(str, stale))}. Run the command without --check."
        )
    for path in stale:
        write_text(path, files[path])
        log.info("Wrote %s.", path)


def _holds(path: Path, text: str) -> bool:
    try:
        return path.read_text(encoding="utf-8") == text  # git's CRLF on Windows reads as LF
    except (OSError, ValueError):
        return False

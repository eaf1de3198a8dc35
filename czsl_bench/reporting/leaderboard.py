"""Turns result records into a leaderboard, and writes or checks its files."""

import logging
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from czsl_bench.config import MODES
from czsl_bench.errors import ConfigError, DataError, did_you_mean
from czsl_bench.records import RecordDict, check_record
from czsl_bench.reporting.checkout import (
    NO_RECORDS,
    committed_records,
    find_checkout,
    generated_files,
)
from czsl_bench.reporting.collect import collect
from czsl_bench.reporting.documents import FORMATS, document
from czsl_bench.reporting.entries import make_entries, warn_of_mixed_code
from czsl_bench.runtime.files import output_path, user_path, write_text

log = logging.getLogger("czsl_bench")


def render(
    records: Iterable[RecordDict], format: str = "markdown", metric: str = "standard"
) -> str:
    """Return the leaderboard of records that are in memory, such as those that `run` returns."""
    _check_choices(format, metric)
    found = [(f"record {number}", record) for number, record in enumerate(records, 1)]
    for source, record in found:
        check_record(record, source)
    return _render(found, format, metric)


def leaderboard(
    results: str | Path | Iterable[str | Path] = (),
    *,
    format: str | None = None,
    metric: str = "standard",
    output: str | Path | None = None,
    check: bool = False,
) -> str:
    """Return the leaderboard of the records in `results`, and write it to `output` if given.

    `format` defaults to that of the output's suffix, else markdown. Without `results` it reads a
    checkout's committed records, or results/ outside one; without `output` too, it regenerates
    the checkout's files. `check` writes nothing, and raises `DataError` if a file is stale.
    """
    given = [results] if isinstance(results, str | os.PathLike) else results
    paths = [user_path(path) for path in given]
    target = None if output is None else _target(output)
    suffix = target.suffix.lower() if target else None
    format = format or next((name for name in FORMATS if FORMATS[name] == suffix), "markdown")
    _check_choices(format, metric)
    root = None if paths else find_checkout(Path.cwd())
    if check and not (target or root):
        raise ConfigError("--check needs a file to compare with. Name it with --output.")

    found = committed_records(root) if root else _find(paths)
    text = _render(found, format, metric) or NO_RECORDS
    files = {}
    if target:
        files = {target: text}
    elif root:
        files = generated_files(root, *(make_entries(found, mode) for mode in MODES))
    _refresh(files, check)
    return text


def _render(found: Sequence[tuple[str, RecordDict]], format: str, metric: str) -> str:
    entries = make_entries(found, metric)
    warn_of_mixed_code(entries)
    return document(entries, format, metric)


def _check_choices(format: str, metric: str) -> None:
    options: list[tuple[str, str, Collection[str]]]
    options = [("format", format, FORMATS), ("metric", metric, MODES)]
    for option, value, choices in options:
        if value not in choices:
            raise ConfigError(
                f"Unknown {option} {value!r}.{did_you_mean(value, choices)} "
                f"Choose one of: {', '.join(choices)}."
            )


def _target(output: str | Path) -> Path:
    path = output_path(output)
    if path.suffix.lower() == ".json":
        raise ConfigError(
            f"--output {path} is named like a result record, and could overwrite one. "
            f"End its name with one of: {', '.join(FORMATS.values())}."
        )
    return path


def _find(paths: Sequence[Path]) -> list[tuple[str, RecordDict]]:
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

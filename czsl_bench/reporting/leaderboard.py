"""Turns result records into a leaderboard, and writes or checks its files."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from czsl_bench.config import MODES, listed, require_choice
from czsl_bench.errors import ConfigError, DataError
from czsl_bench.records import Record, RecordDict, parse_record
from czsl_bench.reporting import checkout
from czsl_bench.reporting.aggregate import summarise
from czsl_bench.reporting.board import select_each
from czsl_bench.reporting.codes import of_chosen_code
from czsl_bench.reporting.collect import collect, warn_of_stale_open_worlds
from czsl_bench.reporting.formats import FORMATS, format_of, write
from czsl_bench.reporting.formats.markdown import GITHUB_UNDERLINE
from czsl_bench.reporting.papers.read import quote_source
from czsl_bench.reporting.spec import LEADERBOARD, TableSpec, read_table_file
from czsl_bench.runtime.files import output_path, user_path, write_text

log = logging.getLogger("czsl_bench")

Paths = str | Path | Iterable[str | Path]


def render(
    records: Iterable[RecordDict], format: str = "markdown", metric: str = "standard"
) -> str:
    """Return the leaderboard of records that are in memory, such as those that `run` returns."""
    given = list(records)
    return leaderboard(given, format=format, metric=metric) if given else ""


def leaderboard(
    results: Paths | RecordDict | Iterable[RecordDict] = (),
    *,
    format: str | None = None,
    metric: str = "standard",
    output: str | Path | None = None,
    check: bool = False,
    methods: str | Iterable[str] | None = None,
    datasets: str | Iterable[str] | None = None,
    code: str | Iterable[str] | None = None,
    quote: Paths | None = None,
    table: str | Path | None = None,
) -> str:
    """Return the leaderboard of the records in `results`, and write it to `output` if given.

    `results` are folders, files, or records such as those that `run` returns.

    `format` defaults to that of the output's suffix, else markdown. Without `results` it reads a
    checkout's committed records, or results/ outside one. With no `output` and none of the last
    five options either, it regenerates the checkout's files. `check` writes nothing, and raises
    `DataError` if a file is stale.

    `methods`, `datasets` and `code` choose among the records. `quote` names files of figures from
    papers, to stand beside the measured rows. `table` is a YAML file that names and orders them.
    """
    given = _one_or_several(results)
    table_file = None if table is None else user_path(table)
    specs = [
        _with_flags(spec, quote, datasets)
        for spec in (read_table_file(table_file) if table_file else [LEADERBOARD])
    ]
    inputs = [table_file, *(Path(source) for spec in specs for source in spec.quote)]
    target = None if output is None else _target(output, inputs)
    format = format_of(target, format)
    require_choice("metric", metric, MODES)
    root = None if given else checkout.find_checkout(Path.cwd())
    regenerates = root and not any([target, methods, datasets, code, quote, table])
    if check and not (target or regenerates):
        raise ConfigError("--check needs a file to compare with. Name it with --output.")

    found = checkout.committed_records(root) if root else _find(given)
    found = of_chosen_code(found, [] if code is None else listed("code", code))
    method_names = [] if methods is None else listed("methods", methods)
    boards = select_each(summarise(found, metric), specs, method_names)
    text = write(boards, format, GITHUB_UNDERLINE if table else "u") or checkout.NO_RECORDS
    if target:
        _refresh({target: text}, check)
    elif root and regenerates:
        _refresh(checkout.generated_files(root, found), check)
    return text


def _with_flags(
    spec: TableSpec, quote: Paths | None, datasets: str | Iterable[str] | None
) -> TableSpec:
    """--quote adds to what a table file quotes, and --datasets replaces its list."""
    sources = [*spec.quote, *map(quote_source, _one_or_several(quote or ()))]
    names = spec.datasets if datasets is None else listed("datasets", datasets)
    headings = {name: spec.datasets.get(name, name) for name in names}
    return spec.model_copy(update={"quote": sources, "datasets": headings})


def _one_or_several(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | os.PathLike | Mapping) else list(given)


def _target(output: str | Path, inputs: Iterable[Path | None]) -> Path:
    path = output_path(output)
    if any(each and each.resolve() == path.resolve() for each in inputs):
        raise ConfigError(f"--output {path} would overwrite an input. Choose another name.")
    if path.suffix.lower() == ".json":
        raise ConfigError(
            f"--output {path} is named like a result record, and could overwrite one. "
            f"End its name with one of: {', '.join(FORMATS.values())}."
        )
    return path


def _find(given: Sequence[str | Path | RecordDict]) -> list[tuple[str, Record]]:
    if not given and not Path("results").is_dir():
        raise DataError(
            "There is no results folder here. Make one with `czsl-bench run`, "
            "or name the folders or files that hold your records."
        )
    found = []
    for number, item in enumerate(given or ["results"], 1):
        if isinstance(item, str | os.PathLike):
            found += collect([user_path(item)])
        else:
            source = f"record {number}"
            found.append((source, parse_record(item, source, Record)))
    if not found:
        raise DataError("No result records were found. Name the --out folder of a finished run.")
    warn_of_stale_open_worlds(found)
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

"""The files that a checkout of czsl-bench generates from its committed records."""

import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from czsl_bench.errors import DataError
from czsl_bench.records import Record
from czsl_bench.reporting.collect import collect
from czsl_bench.reporting.documents import (
    FORMATS,
    leaderboard_document,
    table_file_document,
    tables_with_differences,
)
from czsl_bench.reporting.entry import Entry
from czsl_bench.reporting.formats.markdown import GITHUB_UNDERLINE, markdown
from czsl_bench.reporting.reported import reported_tables
from czsl_bench.reporting.request import selections
from czsl_bench.reporting.selection import select
from czsl_bench.reporting.table_file import TableSpec

NO_RECORDS = "No measured results are committed.\n"
_START, _END = "<!-- leaderboard -->", "<!-- /leaderboard -->"
_README_TABLES = Path("leaderboards", "readme.yaml")
_INTRODUCTION = (
    "Made by `czsl-bench leaderboard`; don't edit it. "
    "[How to read it](../docs/leaderboards.md).\n\n"
    "[Standard metrics](README.md) · [Exact metrics](exact.md) · [Reported figures](reported.md) · "
    "[HTML](leaderboard.html) · [LaTeX](leaderboard.tex) · [CSV](leaderboard.csv)"
)


def find_checkout(start: Path) -> Path | None:
    """Return the checkout that holds `start`; a folder called leaderboards doesn't make one."""
    for folder in (start, *start.parents):
        with suppress(OSError, ValueError, KeyError, TypeError):
            project = tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))
            if project["project"]["name"] == "czsl-bench" and (folder / "leaderboards").is_dir():
                return folder
    return None


def committed_records(root: Path) -> list[tuple[str, Record]]:
    """A bad record is an error here, since the committed tables must not quietly lose a row."""
    folder = root / "leaderboards" / "records"
    return collect([folder], strict=True) if folder.exists() else []


def generated_files(
    root: Path, standard: Sequence[Entry], exact: Sequence[Entry]
) -> dict[Path, str]:
    """Return what each generated file should hold, given the entries in both modes."""
    pages = {
        "README.md": ("Measured results", tables_with_differences(select(standard))),
        "exact.md": ("Measured results, exact metrics", tables_with_differences(select(exact))),
        "reported.md": ("Figures reported in papers", reported_tables()),
    }
    texts = {
        name: f"# {title}\n\n{_INTRODUCTION}\n\n"
        + (markdown(list(shown), GITHUB_UNDERLINE) or NO_RECORDS)
        for name, (title, shown) in pages.items()
    }
    for format in ("latex", "csv", "html"):
        name = f"leaderboard{FORMATS[format]}"
        texts[name] = leaderboard_document(select(standard), format, all_published=True)
    files = {root / "leaderboards" / name: text for name, text in texts.items()}
    return files | _readme(root / "README.md", standard)


def _readme(path: Path, entries: Sequence[Entry]) -> dict[Path, str]:
    try:
        text = path.read_text(encoding="utf-8") if path.exists() else ""
    except (OSError, ValueError) as error:
        raise DataError(f"Can't read {path} as UTF-8 text: {error}. Restore it.") from error
    markers = list(re.finditer(f"^({_START}|{_END})[ \t]*$", text, re.MULTILINE))
    if not markers:
        return {}
    if [marker[1] for marker in markers] != [_START, _END]:
        raise DataError(f"{path} needs one line {_START} and then one line {_END}. Correct them.")
    before, after = text[: markers[0].end()], text[markers[1].start() :]
    return {path: f"{before}\n{_readme_tables(path.parent / _README_TABLES, entries)}\n{after}"}


def _readme_tables(table_file: Path, entries: Sequence[Entry]) -> str:
    """Return what `leaderboard --table` prints for the file; without one, every pretrained run."""
    if table_file.exists():
        shown = selections(entries, table_file)
    else:
        pretrained = [entry for entry in entries if not entry.ranking.setting.random_weights]
        shown = [select(pretrained, TableSpec(side_by_side=True))]
    return table_file_document(shown, "markdown") or NO_RECORDS

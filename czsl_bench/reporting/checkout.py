"""The files that a checkout of czsl-bench generates from its committed records."""

import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from czsl_bench.data.text import read_text
from czsl_bench.errors import DataError
from czsl_bench.records import Record
from czsl_bench.reporting.aggregate import summarise
from czsl_bench.reporting.board import select, select_each
from czsl_bench.reporting.collect import collect
from czsl_bench.reporting.formats import write, write_tables
from czsl_bench.reporting.formats.markdown import GITHUB_UNDERLINE, markdown
from czsl_bench.reporting.formats.spreadsheet import spreadsheet
from czsl_bench.reporting.papers.read import published_figures
from czsl_bench.reporting.spec import read_table_file
from czsl_bench.reporting.tables import tables
from czsl_bench.reporting.tables.layout import Table
from czsl_bench.reporting.tables.quoted import reported_tables

NO_RECORDS = "There are no results to show.\n"
_START, _END = "<!-- leaderboard -->", "<!-- /leaderboard -->"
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


def generated_files(root: Path, found: Sequence[tuple[str, Record]]) -> dict[Path, str]:
    """Return what each generated file should hold."""
    folder, summaries = root / "leaderboards", summarise(found, "standard")
    standard, exact = select(summaries), select(summarise(found, "exact"))
    headline = select_each(summaries, read_table_file(folder / "readme.yaml"))
    measured = [table for board in [*headline, standard] for table in tables(board)]
    reported = list(reported_tables())
    readme = write(headline, "markdown", GITHUB_UNDERLINE) or NO_RECORDS
    return {
        root / "README.md": _between_markers(root / "README.md", readme),
        folder / "README.md": _page("Measured results", measured),
        folder / "exact.md": _page("Measured results, exact metrics", tables(exact)),
        folder / "reported.md": _page("Figures reported in papers", reported),
        folder / "leaderboard.tex": write_tables(measured + reported, "latex"),
        folder / "leaderboard.html": write_tables(measured + reported, "html"),
        folder / "leaderboard.csv": spreadsheet([standard], published_figures()),
    }


def _page(title: str, shown: Sequence[Table]) -> str:
    return f"# {title}\n\n{_INTRODUCTION}\n\n{markdown(shown, GITHUB_UNDERLINE) or NO_RECORDS}"


def _between_markers(path: Path, content: str) -> str:
    """Return the file's text, with `content` in place of what its markers enclose."""
    text = read_text(path)
    markers = list(re.finditer(f"^({_START}|{_END})[ \t]*$", text, re.MULTILINE))
    if [marker[1] for marker in markers] != [_START, _END]:
        raise DataError(f"{path} needs one line {_START} and then one line {_END}. Correct them.")
    return f"{text[: markers[0].end()]}\n{content}\n{text[markers[1].start() :]}"

"""Markdown that also reads well as plain text."""

import re
import textwrap
from collections.abc import Sequence

from tabulate import tabulate

from czsl_bench.reporting.cells import Cell, one_line
from czsl_bench.reporting.tables.layout import Block, Mark, Table

GITHUB_UNDERLINE = "ins"
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
# An underscore inside a word is no markup, and method names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]|~$#<>&]|(?<![^\W_])_|_(?![^\W_])")


def markdown(tables: Sequence[Table], underline: str = "u") -> str:
    """`underline` is an HTML tag: "u" reads better in a terminal, but GitHub shows only "ins"."""
    return "\n".join(_table(table, underline) for table in tables)


def _table(table: Table, underline: str) -> str:
    symbols = table.symbols()
    parts = [f"### {_escape(table.title)}"]
    for block in table.blocks:
        parts += filter(None, [_escape(block.title), _grid(table, block, symbols, underline)])
    parts.append(_wrap(_escape(table.caption)))
    notes = [*(f"{symbol} {mark.meaning}" for mark, symbol in symbols.items()), *table.notes]
    if notes:
        parts.append("\n".join(f"- {_escape(note)}" for note in notes))
    return "\n\n".join(parts) + "\n"


def _grid(table: Table, block: Block, symbols: dict[Mark, str], underline: str) -> str:
    headings = [table.row_heading, *table.checks, *table.details]
    for column in table.columns:
        first, *others = table.metrics
        headings += [f"{column} {first}" if len(table.columns) > 1 else first, *others]
    align = ["left", *["center"] * len(table.checks), *["left"] * len(table.details)]
    align += ["right"] * (len(headings) - len(align)) + ["left"] * len(table.remarks)
    headings += table.remarks
    lines = []
    for section, rows in block.sections().items():
        if section:
            lines.append([f"*{section}*", *[""] * (len(headings) - 1)])
        for row in rows:
            label = _escape(" ".join([row.label, *(symbols[mark] for mark in row.marks)]))
            cells = [_cell(cell, underline) for cell in row.cells()]
            details, remarks = map(_escape, row.details), map(_escape, row.remarks)
            lines.append([label, *row.display.checks, *details, *cells, *remarks])
    headings = list(map(_escape, headings))
    return tabulate(lines, headings, "pipe", disable_numparse=True, colalign=align)


def _cell(cell: Cell, underline: str) -> str:
    value = (cell.value, f"**{cell.value}**", f"<{underline}>{cell.value}</{underline}>")
    return value[cell.place] + (f" ± {cell.error}" if cell.error else "")


def _wrap(text: str) -> str:
    """Break only before letters, since a line that starts with "-" or "1." starts a list."""
    glued = re.sub(r" (?![A-Za-z])", "\0", text)
    wrapped = textwrap.fill(glued, 79, break_long_words=False, break_on_hyphens=False)
    return wrapped.replace("\0", " ")


def _escape(text: str) -> str:
    return _MARKUP.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), one_line(text))

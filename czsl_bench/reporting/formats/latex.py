"""LaTeX floats to \\input, for booktabs and graphicx."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace

from czsl_bench.records import METRICS
from czsl_bench.reporting.entries import group_by
from czsl_bench.reporting.layout import MISSING, Cell, Mark, Row, Table, one_line

_PREAMBLE = "% Made by czsl-bench leaderboard. Needs \\usepackage{booktabs,graphicx}.\n"
_SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_ROWS_PER_PAGE = 40
_COMMANDS = {
    **{special: f"\\{special}" for special in "#$%&_{}"},
    **{plain: f"{{{plain}}}" for plain in "[]*`"},  # an argument of \\, or half a ligature
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "§": r"\S{}",
    "¶": r"\P{}",
    "°": r"$\circ$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    MISSING: "--",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def latex(tables: Sequence[Table]) -> str:
    pages = (page for table in tables for page in _pages(table))
    return "\n".join([_PREAMBLE, *("\n".join(_float(page)) + "\n" for page in pages)])


def _pages(table: Table) -> Iterator[Table]:
    """Cut a long table, since LaTeX lets a float run off the page and drops what is beyond."""
    lines = [(block, row) for block in table.blocks for row in block.rows]
    for start in range(0, len(lines), _ROWS_PER_PAGE):
        parts = group_by(lines[start : start + _ROWS_PER_PAGE], lambda line: line[0].title)
        blocks = [part[0][0]._replace(rows=[row for _, row in part]) for part in parts.values()]
        yield replace(table, title=table.title + " (continued)" * (start > 0), blocks=blocks)


def _float(table: Table) -> Iterator[str]:
    symbols, span = table.symbols(), len(METRICS)
    width = 2 + span * len(table.columns)
    notes = (
        rf"\textsuperscript{{{_escape(symbol)}}}{_escape(mark.meaning)}."
        for mark, symbol in symbols.items()
    )
    caption = " ".join([f"{_escape(table.title)}.", _escape(table.caption), *notes])
    headings = (rf"\multicolumn{{{span}}}{{c}}{{{_escape(name)}}}" for name in table.columns)

    yield from (r"\begin{table*}", r"\centering\small\setlength{\tabcolsep}{4pt}")
    yield from (rf"\caption{{{caption}}}\smallskip", _SHRINK_TO_FIT)
    yield from (rf"\begin{{tabular}}{{ll{'r' * (width - 2)}}}", r"\toprule")
    yield _line(["", "", *headings])
    yield " ".join(rf"\cmidrule(lr){{{i}-{i + span - 1}}}" for i in range(3, width, span))
    metrics = [rf"\multicolumn{{1}}{{c}}{{{name}}}" for name in METRICS]
    yield _line(["Method", table.detail, *metrics * len(table.columns)])
    columns = zip(*(row.cells() for block in table.blocks for row in block.rows), strict=True)
    widest_errors = [max((cell.error for cell in column), key=len) for column in columns]
    for block in table.blocks:
        yield r"\midrule"
        yield _line([rf"\multicolumn{{{width}}}{{l}}{{\textit{{{_escape(block.title)}}}}}"])
        yield from (_row(row, symbols, widest_errors) for row in block.rows)
    yield from (r"\bottomrule", r"\end{tabular}}", r"\end{table*}")


def _row(row: Row, symbols: dict[Mark, str], widest_errors: Sequence[str]) -> str:
    marks = r"\,".join(_escape(symbols[mark]) for mark in row.marks)
    label = _escape(row.label) + (rf"\textsuperscript{{{marks}}}" if marks else "")
    return _line([label, _escape(row.detail), *map(_cell, row.cells(), widest_errors)])


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(cell: Cell, widest_error: str) -> str:
    """A cell with no error leaves room for one, so that its column's means line up."""
    text = f"${cell.value}$" if cell.value[0] in "+-" else _escape(cell.value)
    text = (text, rf"\textbf{{{text}}}", rf"\underline{{{text}}}")[cell.place]
    if not widest_error:
        return text
    error = rf"{{\scriptsize\,$\pm${cell.error or widest_error}}}"
    return text + (error if cell.error else rf"\hphantom{error}")


def _escape(text: str) -> str:
    text = re.sub("-(?=-)", "\0", unicodedata.normalize("NFC", one_line(text)))
    return "".join(map(_character, text)).replace("\0", "-{}")


def _character(character: str) -> str:
    """Write ASCII, which every engine reads; a letter that the fonts lack shows as its code."""
    if character in _COMMANDS or character.isascii():
        return _COMMANDS.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and letter.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    return f"(U+{ord(character):04X})"

"""LaTeX floats, or a bare tabular, to \\input, for booktabs and graphicx."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from czsl_bench.errors import ConfigError
from czsl_bench.reporting.cells import MISSING, Cell, one_line
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.tables.layout import Block, Mark, Row, Table

_PREAMBLE = "% Made by czsl-bench leaderboard. Needs \\usepackage{booktabs,graphicx}.\n"
_SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_LINES_PER_PAGE = 44  # of rows, headings and notes
_LETTERS_PER_LINE = 90  # of notes
_GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ",
        """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau
        upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega""".split(),  # noqa: SIM905
        strict=True,
    )
)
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
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "§": r"$\mathsection$",
    "¶": r"$\mathparagraph$",
    "°": r"$\circ$",
    "≠": r"$\neq$",
    "≈": r"$\approx$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "△": r"$\bigtriangleup$",
    "◊": r"$\diamond$",
    "×": r"$\times$",
    "✓": r"\checkmark{}",
    "✗": r"$\times$",
    "“": "{``}",
    "”": "{''}",
    "‘": "{`}",
    "’": "{'}",
    "—": "{---}",
    **{letter: f"$\\{name}$" for letter, name in _GREEK.items()},
    "ß": r"\ss{}",
    "ø": r"\o{}",
    MISSING: "--",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def latex(tables: Sequence[Table]) -> str:
    if len(tables) > 1 and any(table.bare for table in tables):
        raise ConfigError(
            f"A bare tabular holds one table, and these records make {len(tables)}, whose runs "
            "differ in backbone, image size, top-k, training images or protocol. Name the table's "
            "`backbone`, or give only the records of one table."
        )
    if tables and tables[0].bare:
        notes = rf"\gdef\czslnotes{{{_notes(tables[0])}}}%"
        parts = [f"{notes}\n" + "\n".join(_tabular(tables[0])) + "%\n"]
    else:
        pages = _with_distinct_labels([page for table in tables for page in _pages(table)])
        parts = ["\n".join(_float(page)) + "\n" for page in pages]
    body = "\n".join(parts)
    fallback = "\\providecommand{\\checkmark}{$\\surd$}%\n" if r"\checkmark" in body else ""
    return _PREAMBLE + fallback + body


def _pages(table: Table) -> Iterator[Table]:
    """Cut a long table, since LaTeX lets a float run off the page and drops what is beyond."""
    fixed = len(" ".join([table.caption, *table.notes])) / _LETTERS_PER_LINE
    pages: list[list[tuple[Block, Row]]] = [[]]
    used = min(fixed, _LINES_PER_PAGE / 2)
    room, written = _LINES_PER_PAGE - used, set[object]()
    for block in table.blocks:
        for row in block.rows:
            if pages[-1] and _height(block, row, written) > room:
                pages.append([])
                room, written = _LINES_PER_PAGE - used, set()
            room -= _height(block, row, written)
            written |= {block.title, (block.title, row.section), *row.marks}
            pages[-1].append((block, row))
    for number, lines in enumerate(pages):
        parts = group_by(lines, lambda line: line[0].title).values()
        blocks = [part[0][0]._replace(rows=[row for _, row in part]) for part in parts]
        title = f"{table.title} (continued)" if number else table.title
        yield replace(table, title=title, blocks=blocks)


def _height(block: Block, row: Row, written: set[object]) -> float:
    """Return the lines that a row takes, with the headings and notes that the page still lacks."""
    headings = {block.title, (block.title, row.section)} if row.section else {block.title}
    letters = sum(len(mark.meaning) for mark in row.marks if mark not in written)
    return 1 + len(headings - written) + letters / _LETTERS_PER_LINE


def _with_distinct_labels(tables: Sequence[Table]) -> Iterator[Table]:
    uses: Counter[str] = Counter()
    for table in tables:
        uses[table.label] += 1
        repeated = table.label and uses[table.label] > 1
        yield replace(table, label=f"{table.label}-{uses[table.label]}") if repeated else table


def _float(table: Table) -> Iterator[str]:
    title = table.title if table.title.endswith((".", "?", "!")) else f"{table.title}."
    label = rf"\label{{{table.label}}}" if table.label else ""
    yield r"\begin{table*}"
    yield r"\centering\small\setlength{\tabcolsep}{4pt}"
    yield rf"\caption{{{_escape(title)}}}{label}\smallskip"
    yield _SHRINK_TO_FIT
    yield "\n".join(_tabular(table)) + "}"
    yield rf"\par\smallskip\parbox{{\linewidth}}{{\scriptsize\raggedright {_notes(table)}}}"
    yield r"\end{table*}"


def _notes(table: Table) -> str:
    marks = (
        rf"\textsuperscript{{{_escape(symbol)}}}{_escape(mark.meaning)}."
        for mark, symbol in table.symbols().items()
    )
    return " ".join([_escape(table.caption), *marks, *map(_escape, table.notes)])


def _tabular(table: Table) -> Iterator[str]:
    symbols, span = table.symbols(), len(table.metrics)
    left = [*map(_escape, [table.row_heading, *table.checks, *table.details])]
    end = len(left) + span * len(table.columns)  # of the figures
    width = end + len(table.remarks)
    headings = [rf"\multicolumn{{{span}}}{{c}}{{{_escape(name)}}}" for name in table.columns]
    metrics = [rf"\multicolumn{{1}}{{c}}{{{_escape(name)}}}" for name in table.metrics]
    starts = range(len(left) + 1, end + 1, span)
    align = "l" + "c" * len(table.checks) + "l" * len(table.details) + "r" * (end - len(left))

    yield rf"\begin{{tabular}}{{{align}{'l' * len(table.remarks)}}}"
    yield r"\toprule"
    if any(table.columns):
        yield _line([""] * len(left) + headings)
        yield " ".join(rf"\cmidrule(lr){{{start}-{start + span - 1}}}" for start in starts)
    yield _line(left + metrics * len(table.columns) + list(map(_escape, table.remarks)))
    columns = zip(*(row.cells() for block in table.blocks for row in block.rows), strict=True)
    widest_errors = [max((cell.error for cell in column), key=len) for column in columns]
    for block in table.blocks:
        yield r"\midrule"
        if block.title:
            yield _line([rf"\multicolumn{{{width}}}{{l}}{{\textit{{{_escape(block.title)}}}}}"])
        for section, rows in block.sections().items():
            if section:
                yield r"\addlinespace[2pt]"
                yield _line([rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {section}:}}"])
            yield from (_row(row, symbols, widest_errors) for row in rows)
    yield r"\bottomrule"
    yield r"\end{tabular}"


def _row(row: Row, symbols: dict[Mark, str], widest_errors: Sequence[str]) -> str:
    label = (r"\quad{}" if row.section else "") + (row.display.latex or _escape(row.label))
    if row.marks:
        marks = r"\,".join(_escape(symbols[mark]) for mark in row.marks)
        label += rf"\textsuperscript{{{marks}}}"
    if row.display.cite:
        label += rf"~\cite{{{row.display.cite}}}"
    texts = map(_escape, [*row.display.checks, *row.details])
    cells = map(_cell, row.cells(), widest_errors)
    return _line([label, *texts, *cells, *map(_escape, row.remarks)])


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

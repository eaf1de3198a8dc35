"""Reads a table of sentences that describe pairs."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from czsl_bench.data.spelling import label_key, tidy
from czsl_bench.data.tables.columns import Columns
from czsl_bench.data.tables.sheets import read_sheet, refuse_wide_rows
from czsl_bench.data.text import PICKLE, binary_kind
from czsl_bench.errors import DataError
from czsl_bench.runtime.files import reading

_COLUMNS = ("attribute", "object", "description")
_SENTENCE_HEADERS = ("description", "descriptions", "sentence", "sentences", "text", "caption")
_MAX_BYTES = 4 * 2**30  # 64 sentences for each pair of open-world C-GQA take about 2 GiB
_CONVERSION = (
    "import pickle, sys, csv; pairs = pickle.load(open(sys.argv[1], 'rb')); "
    "file = open('descriptions.csv', 'x', newline='', encoding='utf-8'); "
    "rows = [(*pair, text) for pair in pairs for text in pairs[pair]]; "
    "csv.writer(file).writerows([('attribute', 'object', 'description'), *rows]); file.close()"
)


def read_descriptions(
    path: Path, attrs: Sequence[str], objs: Sequence[str]
) -> dict[tuple[int, int], list[str]]:
    """Return the sentences of each (attribute index, object index), in the order of the rows.

    A row about a name that is not in the vocabulary is left out.
    """
    _refuse_pickle(path)
    lines = read_sheet(path, lambda cells: sum(map(bool, _positions(cells))), limit=_MAX_BYTES)
    number, header = lines[0] if lines else (1, [])
    found = _positions(header)
    for name, positions in zip(_COLUMNS, found, strict=True):
        if len(positions) != 1:
            raise DataError(
                f"{path}, row {number}: {'several columns are' if positions else 'no column is'} "
                f"the {name}. Give the table the columns {', '.join(_COLUMNS)}, once each."
            )
    columns = [positions[0] for positions in found]
    width = max(i for i, cell in enumerate(header) if str(cell).strip()) + 1
    refuse_wide_rows(path, lines[1:], width)
    attr_rows, obj_rows = _rows_by_name(attrs), _rows_by_name(objs)

    sentences = defaultdict(list)
    for _, cells in lines[1:]:
        attr, obj, sentence = (str(cells[i]).strip() if i < len(cells) else "" for i in columns)
        pair = attr_rows.get(label_key(attr), -1), obj_rows.get(label_key(obj), -1)
        if sentence and -1 not in pair:
            sentences[pair].append(sentence)
    return dict(sentences)


def _refuse_pickle(path: Path) -> None:
    """PLID's release keeps its sentences in a pickle."""
    with reading(path), path.open("rb") as file:
        if binary_kind(file.read(16)) == PICKLE:
            raise DataError(
                f"{path} is {PICKLE}, and loading one can run code. If you trust it, and it holds "
                "{(attribute, object): sentences}, this writes it as descriptions.csv:\n"
                f'python -c "{_CONVERSION}" {shlex.quote(str(path))}'
            )


def _positions(cells: Sequence[Any]) -> list[list[int]]:
    """Return the cells that could be the header of each column."""
    named = [i for i, cell in enumerate(cells) if tidy(str(cell)) in _SENTENCE_HEADERS]
    return [Columns().matches("attribute", cells), Columns().matches("object", cells), named]


def _rows_by_name(names: Sequence[str]) -> dict[str, int]:
    return {label_key(name): row for row, name in enumerate(names)}

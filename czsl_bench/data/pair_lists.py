"""Reads and writes lists of pairs, with `attr obj` or `attr+obj` on each line."""

import re
from collections.abc import Collection, Set
from pathlib import Path

from czsl_bench.data.limits import MAX_PAIR_LIST_BYTES
from czsl_bench.data.text import read_text
from czsl_bench.errors import DataError
from czsl_bench.runtime.files import write_text

Pair = tuple[str, str]

_SEPARATORS = (None, "+", "\t", ",", ";")  # None is any white space
_HEADER = re.compile(r'"?(attr|attribute|state)s?"? "?(obj|object)s?"?', re.IGNORECASE)


def read_pair_list(path: Path, recorded: Set[Pair] = frozenset()) -> set[Pair]:
    """Return the pairs of a file.

    Its separator is the one that gives the most of the `recorded` pairs, which are those of the
    metadata, and after that the one that parts the most lines in two.
    """
    numbered = enumerate(read_text(path, MAX_PAIR_LIST_BYTES).splitlines(), start=1)
    lines = {number: line for number, line in numbered if _names(line, None) and line.strip(",; ")}

    def fit(separator: str | None) -> tuple[int, int]:
        parted = [_names(line, separator) for line in lines.values()]
        return sum(names in recorded for names in parted), sum(len(names) == 2 for names in parted)

    separator, pairs = max(_SEPARATORS, key=fit), set()
    for number, line in lines.items():
        names = _names(line, separator)
        if len(names) != 2:
            raise DataError(
                f"Line {number} of {path} is {line!r:.200}, not `attr{separator or ' '}obj`. Put "
                "one pair on each line. If names hold spaces, write every pair as `attr+obj`."
            )
        pair = names[0], names[1]
        is_header = number == next(iter(lines)) and _HEADER.fullmatch(" ".join(pair))
        if pair in recorded or not is_header:
            pairs.add(pair)
    if not pairs:
        raise DataError(f"{path} lists no pairs. Put one `attr obj` on each line.")
    return pairs


def _names(line: str, separator: str | None) -> tuple[str, ...]:
    return tuple(name.strip() for name in line.split(separator) if name.strip())


def write_pair_list(path: Path, pairs: Collection[Pair]) -> None:
    """Write the pairs in sorted order, as `attr+obj` if a name holds a space."""
    separator = "+" if any(" " in attr + obj for attr, obj in pairs) else " "
    write_text(path, "".join(sorted(f"{attr}{separator}{obj}\n" for attr, obj in pairs)))

"""A labelled photo, and the check that each label is spelled in one way."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from czsl_bench.data.spelling import tidy
from czsl_bench.errors import DataError

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_PUNCTUATION = re.compile(r'[.,;"]|(?<=\w)-(?=\w)')


@dataclass(frozen=True)
class Row:
    """One photo as the user gave it. `place` says where, for messages."""

    place: str
    image: str
    attr: str
    obj: str
    split: str | None = None
    group: str | None = None


def check_spellings(rows: Sequence[Row]) -> None:
    """Refuse two labels that differ only in punctuation: a seen pair could pass for unseen."""
    for side in ("attr", "obj"):
        first: dict[str, Row] = {}
        for row in {getattr(row, side): row for row in reversed(rows)}.values():
            label = getattr(row, side)
            if not (words := tidy(_PUNCTUATION.sub(" ", label))):
                raise DataError(f"{row.place}: the label {label!r} has no word. Give it a name.")
            if (other := first.setdefault(words, row)) is not row:
                raise DataError(
                    f"{row.place} has the label {label!r}, and {other.place} has "
                    f"{getattr(other, side)!r}. Spell them alike, or give them different words."
                )

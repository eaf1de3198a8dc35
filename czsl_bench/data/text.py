"""Turns the bytes of users' files into text."""

import json
from pathlib import Path

from bs4 import UnicodeDammit

from czsl_bench.errors import DataError
from czsl_bench.runtime.files import reading

# A short file fits many code pages equally well, so no other is guessed.
_CODE_PAGE = "windows-1252"


def read_text(path: Path) -> str:
    """Return the text of a file in UTF-8, UTF-16, UTF-32 or Windows-1252."""
    with reading(path):
        return decode(path.read_bytes(), path)


def decode(content: bytes, source: object) -> str:
    """Return `content` as text. Messages call it `source`."""
    decoded = UnicodeDammit(content, user_encodings=[json.detect_encoding(content), _CODE_PAGE])
    if decoded.unicode_markup and not str(decoded.original_encoding).startswith(
        ("utf", _CODE_PAGE)
    ):
        raise DataError(f"{source} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return decoded.unicode_markup or ""

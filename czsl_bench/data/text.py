"""Turns the bytes of users' files into text."""

from pathlib import Path

from bs4 import UnicodeDammit

from czsl_bench.runtime.files import reading

# A short file fits many code pages equally well. Latin-1 fits any, so no other is ever guessed.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]


def read_text(path: Path) -> str:
    """Return the text of a file in UTF-8, UTF-16, UTF-32 or Windows-1252."""
    with reading(path):
        return decode(path.read_bytes())


def decode(content: bytes) -> str:
    """Return `content` as text, without zero bytes and DOS's end-of-file mark."""
    text = UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup or ""
    return text.replace("\0", "").rstrip("\x1a")

"""Reads the bytes of users' files, and turns them into text."""

import re
from pathlib import Path

from bs4 import UnicodeDammit

from czsl_bench.data.limits import MAX_FILE_BYTES
from czsl_bench.errors import DataError
from czsl_bench.runtime.files import reading, refuse_lfs_pointer

# A short file fits many code pages equally well. Latin-1 fits any, so no other is ever guessed.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]

PICKLE, ZIP = "a Python pickle", "a zip archive"
# What people give in place of a text file, by its first bytes.
_BINARY_KINDS = {
    rb"PK\x03\x04.{,300}data\.pkl|\x80\x02\x8a\x0a": "a torch file",
    rb"\x80[\x02-\x05]": PICKLE,
    rb"PK\x03\x04": ZIP,
    rb"\x1f\x8b": "a gzip file",
    rb"\x93NUMPY": "a NumPy file",
    rb"\x89HDF": "an HDF5 file",
    rb"PAR1\x15": "a Parquet file",
    rb"\xd0\xcf\x11\xe0": "an old or locked Excel file",
}


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """Return the content of a file of at most `limit` bytes."""
    refuse_lfs_pointer(path)
    with reading(path):
        require_size(path, path.stat().st_size, limit)
        return path.read_bytes()


def require_size(path: Path, size: int, limit: int = MAX_FILE_BYTES) -> None:
    """Refuse a file that has, or unpacks to, more than `limit` bytes."""
    if size > limit:
        raise DataError(
            f"{path} holds more than the limit of {limit // 2**20:,} MiB. Check that it is the "
            "right file, and keep only what is needed in it."
        )


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """Return the text of a file in UTF-8, UTF-16, UTF-32 or Windows-1252."""
    content = read_bytes(path, limit)
    if kind := binary_kind(content):
        raise DataError(f"{path} is {kind}, not text. Save its content as text.")
    return decode(content)


def binary_kind(content: bytes) -> str | None:
    """Name the kind of a file that is known to be no text, for a message."""
    kinds = (kind for start, kind in _BINARY_KINDS.items() if re.match(start, content, re.DOTALL))
    return next(kinds, None)


def decode(content: bytes) -> str:
    """Return `content` as text, without zero bytes and DOS's end-of-file mark."""
    text = UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup or ""
    return text.replace("\0", "").rstrip("\x1a")

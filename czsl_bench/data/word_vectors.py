"""Vectors for attribute and object names, from a file of GloVe, word2vec or fastText."""

import gzip
import json
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from czsl_bench.data.binary_vectors import is_binary, read_binary_vectors
from czsl_bench.errors import DataError

# The stand-ins behind the field's published feasibility scores (BatsResearch/csp).
ALIASES = {
    "black_and_white": "black_white",
    "boots.ankle": "ankle_boots",
    "boots.knee.high": "knee_high_boots",
    "boots.mid-calf": "midcalf_boots",
    "dry-erase_board": "dry_erase_board",
    "eiffel_tower": "tower",
    "faux.fur": "fake_fur",
    "faux.leather": "fake_leather",
    "full.grain.leather": "thick_leather",
    "hair.calf": "hair_leather",
    "nubuck": "grainy_leather",
    "patent.leather": "shiny_leather",
    "shoes.boat.shoes": "boat_shoes",
    "shoes.clogs.and.mules": "clogs_shoes",
    "shoes.flats": "flats_shoes",
    "shoes.heels": "heels",
    "shoes.loafers": "loafers",
    "shoes.oxfords": "oxford_shoes",
    "shoes.sneakers.and.athletic.shoes": "sneakers",
    "trash_can": "trashcan",
}
_LAYOUT = "Each line must be a word and then its numbers, separated by spaces."


def read_word_vectors(path: str | Path, names: Sequence[str]) -> Tensor:
    """Return float32 [len(names), width]. Of a text file, only the needed lines are held.

    A name takes its own line if it has one. Otherwise it is lower-cased, replaced by its alias and
    split at `_` and spaces, and the vectors of the parts are averaged.
    """
    path = Path(path)
    spellings = [_spellings(_normalise(name)) for name in names]
    wanted = {word for options in spellings for words in options for word in words}
    try:
        vectors, width = _read(path, wanted)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(
            f"Can't read the word vectors {path}: {cause}. Check the path and the file."
        ) from error

    result, missing = torch.empty(len(names), width, dtype=torch.float32), []
    for row, (name, options) in enumerate(zip(names, spellings, strict=True)):
        words = next((words for words in options if vectors.keys() >= set(words)), None)
        if words:
            result[row] = torch.stack([vectors[word] for word in words]).mean(dim=0)
        else:
            absent = [word for word in _parts(_normalise(name)) if word not in vectors]
            missing.append(name if absent == [name] else f"{name} (needs {', '.join(absent)})")
    if missing:
        raise DataError(
            f"{path} has no vector for {len(missing)} of the names: {'; '.join(missing)}. "
            "Add a line for each, or take the vectors from another source."
        )
    return result


def _normalise(word: str) -> str:
    return unicodedata.normalize("NFC", word)


def _parts(name: str) -> list[str]:
    return re.split("[_ ]", ALIASES.get(name.lower(), name.lower()))


def _spellings(name: str) -> list[list[str]]:
    """Return the lists of words that can stand for a name, the preferred first."""
    # An aliased plain word has a line in GloVe itself, which the reference passes over.
    if name in ALIASES and name.isalpha():
        return [_parts(name), [name]]
    phrases = [[name], [name.replace(" ", "_")], [name.replace("_", " ")]]
    return [*phrases, _parts(name), [name.lower()]]


def _read(path: Path, wanted: set[str]) -> tuple[dict[str, Tensor], int]:
    with _open(path, "rb") as file:
        head = file.read(4096)
    if is_binary(head):
        arrays, width = read_binary_vectors(path, head, wanted)
        return {word: torch.from_numpy(array) for word, array in arrays.items()}, width
    # The file may be larger than memory, so its first bytes name its form of Unicode.
    with _open(path, "rt", encoding=json.detect_encoding(head), errors="replace") as file:
        return _read_text(path, file, wanted)


def _open(path: Path, mode: str, **options: Any) -> Any:
    return (gzip.open if path.suffix == ".gz" else open)(path, mode, **options)


def _read_text(path: Path, file: IO[str], wanted: set[str]) -> tuple[dict[str, Tensor], int]:
    vectors: dict[str, Tensor] = {}
    width = 0
    for number, word, rest in _lines(file):
        if not width and word.isdecimal() and rest.isdecimal():  # word2vec's "count width"
            width = int(rest)
            continue
        word = _normalise(word)
        if width and word not in wanted and _looks_numeric(rest, width):
            continue
        word, rest = _whole_word(word, rest, width)
        vector = _parse(rest, f"{path}, line {number}")
        width = width or len(vector)
        if len(vector) != width:
            raise DataError(
                f"{path}, line {number}: {len(vector)} numbers, but the file's vectors have "
                f"{width}. Correct the line, or fetch the file again if it was cut short."
            )
        if word in wanted and not vectors.setdefault(word, vector).equal(vector):
            raise DataError(f"{path}, line {number}: a second vector for {word!r}. Keep only one.")
    if not width:
        raise DataError(f"{path} is empty. {_LAYOUT}")
    return vectors, width


def _lines(file: IO[str]) -> Iterator[tuple[int, str, str]]:
    """Yield the number, the first field and the rest of each line that is not blank."""
    for number, line in enumerate(file, start=1):
        # Only spaces and tabs separate: some published words hold other white space.
        word, _, rest = line.replace("\t", " ").strip(" \n\ufeff\x1a").partition(" ")
        if rest or word.strip():
            yield number, word, rest.strip()


def _whole_word(word: str, rest: str, width: int) -> tuple[str, str]:
    """Join to a word the fields before its numbers, as in GloVe 840B's ". . ." and "at a@b.com"."""
    fields = rest.split()
    first = next((i for i, field in enumerate(fields) if _is_number(field)), 0)
    if width not in (0, len(fields) - first):
        return word, rest
    return _normalise(" ".join([word, *fields[:first]])), " ".join(fields[first:])


def _is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _looks_numeric(rest: str, width: int) -> bool:
    """Pass a well-formed line that no name needs, at a fraction of the cost of parsing it."""
    between = rest.encode().translate(None, b"0123456789+-.eE")
    return between == b" " * (width - 1) and "  " not in rest and rest[-1:].isdigit()


def _parse(rest: str, place: str) -> Tensor:
    if other := next((field for field in rest.split() if not _is_number(field)), None):
        shown = repr(other[:30]) if other.isprintable() else "a field of binary data"
        raise DataError(f"{place}: {shown} is not a number. {_LAYOUT}")
    numbers = [float(field) for field in rest.split()]
    if not numbers:
        raise DataError(f"{place}: a word with no numbers. {_LAYOUT}")
    vector = torch.tensor(numbers, dtype=torch.float32)
    if not vector.isfinite().all():
        raise DataError(f"{place}: a number is NaN or infinite. Correct the line.")
    return vector

"""Vectors for attribute and object names, from a text file in GloVe's format."""

import json
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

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
    """Return float32 [len(names), width], holding only the lines that the names need.

    A name takes its own line if it has one. Otherwise it is lower-cased, replaced by its alias and
    split at `_`, and the vectors of the parts are averaged.
    """
    path = Path(path)
    spellings = [_spellings(_normalise(name)) for name in names]
    wanted = {word for options in spellings for words in options for word in words}
    try:
        vectors, width = _read(path, wanted)
    except OSError as error:
        raise DataError(
            f"Can't read the word vectors {path}: {error.strerror or error}. Check the path."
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
    return ALIASES.get(name.lower(), name.lower()).split("_")


def _spellings(name: str) -> list[list[str]]:
    """Return the lists of words that can stand for a name, the preferred first."""
    # An aliased plain word has a line in GloVe itself, which the reference passes over.
    if name in ALIASES and name.isalpha():
        return [_parts(name), [name]]
    return [[name], _parts(name), [name.lower()]]


def _read(path: Path, wanted: set[str]) -> tuple[dict[str, Tensor], int]:
    vectors: dict[str, Tensor] = {}
    width = 0
    for number, word, rest in _lines(path):
        if not width and word.isdecimal() and rest.isdecimal():  # word2vec's "count width"
            width = int(rest)
            continue
        word = _normalise(word)
        if width and word not in wanted and _looks_numeric(rest, width):
            continue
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


def _lines(path: Path) -> Iterator[tuple[int, str, str]]:
    """Yield the number, the word and the rest of each line that is not blank."""
    with path.open("rb") as raw:
        encoding = json.detect_encoding(raw.read(4))  # the file may be too large to hold
    with path.open(encoding=encoding, errors="replace") as file:
        for number, line in enumerate(file, start=1):
            # Only spaces and tabs separate: some published words hold other white space.
            word, _, rest = line.replace("\t", " ").strip(" \n\ufeff\x1a").partition(" ")
            if rest or word.strip():
                yield number, word, rest.strip()


def _looks_numeric(rest: str, width: int) -> bool:
    """Pass a well-formed line that no name needs, at a fraction of the cost of parsing it."""
    between = rest.encode().translate(None, b"0123456789+-.eE")
    return between == b" " * (width - 1) and "  " not in rest and rest[-1:].isdigit()


def _parse(rest: str, place: str) -> Tensor:
    numbers = []
    for field in rest.split():
        try:
            numbers.append(float(field))
        except ValueError:
            raise DataError(f"{place}: {field[:30]!r} is not a number. {_LAYOUT}") from None
    if not numbers:
        raise DataError(f"{place}: a word with no numbers. {_LAYOUT}")
    vector = torch.tensor(numbers, dtype=torch.float32)
    if not vector.isfinite().all():
        raise DataError(f"{place}: a number is NaN or infinite. Correct the line.")
    return vector

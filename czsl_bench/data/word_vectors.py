"""Vectors for attribute and object names, from a file of GloVe, word2vec or fastText."""

import gzip
import json
import re
import unicodedata
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from czsl_bench.data.binary_vectors import is_binary, read_binary_vectors
from czsl_bench.data.text import binary_kind
from czsl_bench.errors import DataError
from czsl_bench.runtime.files import refuse_lfs_pointer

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
_CONCEPTNET_ENGLISH = "/c/en/"  # before each English word of the multilingual Numberbatch
# A word ends before the first number. GloVe 840B has words such as ". . ." and "at a@b.com".
_NUMBERS = re.compile(r" [-+]?\.?\d[-+.,\deE]*( .*|$)")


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
            result[row] = torch.from_numpy(np.stack([vectors[word] for word in words])).mean(dim=0)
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


def _read(path: Path, wanted: set[str]) -> tuple[dict[str, np.ndarray], int]:
    refuse_lfs_pointer(path)
    with _open(path, "rb") as file:
        head = file.read(4096)
    if is_binary(head):
        return read_binary_vectors(path, head, wanted)
    if kind := binary_kind(head):
        raise DataError(f"{path} is {kind}, not word vectors. Save them as text. {_LAYOUT}")
    # The file may be larger than memory, so its first bytes name its form of Unicode.
    with _open(path, "rt", encoding=json.detect_encoding(head), errors="replace") as file:
        return _read_text(path, file, wanted)


def _open(path: Path, mode: str, **options: Any) -> Any:
    return (gzip.open if path.suffix == ".gz" else open)(path, mode, **options)


def _read_text(path: Path, file: IO[str], wanted: set[str]) -> tuple[dict[str, np.ndarray], int]:
    """Parse the first line, the needed ones, and a last one that may have been cut short."""
    first_words = {word.partition(" ")[0] for word in wanted}
    vectors: dict[str, np.ndarray] = {}
    width = 0
    for number, whole_line in enumerate(file, start=1):
        # Only spaces and tabs separate: some published words hold other white space.
        line = _normalise(whole_line.replace("\t", " ").strip(" \n\ufeff\x1a"))
        line = line.removeprefix(_CONCEPTNET_ENGLISH)
        is_needed = line.partition(" ")[0] in first_words
        if not line.strip() or (width and not is_needed and whole_line.endswith("\n")):
            continue
        if not width and (header := re.fullmatch(r"\d+ +(\d+)", line)):  # word2vec's "count width"
            width = int(header[1])
            continue
        word, vector = _parse(line, f"{path}, line {number}")
        width = width or len(vector)
        if len(vector) != width:
            raise DataError(
                f"{path}, line {number}: {len(vector)} numbers, but the file's vectors have "
                f"{width}. Correct the line, or fetch the file again if it was cut short."
            )
        if word in wanted and not np.array_equal(vectors.setdefault(word, vector), vector):
            raise DataError(f"{path}, line {number}: a second vector for {word!r}. Keep only one.")
    if not width:
        raise DataError(f"{path} is empty. {_LAYOUT}")
    return vectors, width


def _parse(line: str, place: str) -> tuple[str, np.ndarray]:
    if not (numbers := _NUMBERS.search(line)):
        raise DataError(f"{place}: a word with no numbers. {_LAYOUT}")
    try:
        vector = np.array(numbers[0].split(), dtype=np.float32)
    except ValueError as error:
        raise DataError(f"{place}: {error!s:.80}. {_LAYOUT}") from error
    if not np.isfinite(vector).all():
        raise DataError(f"{place}: a number is NaN or infinite. Correct the line.")
    return " ".join(filter(None, line[: numbers.start()].split(" "))), vector

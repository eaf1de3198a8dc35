"""Reads the binary files of word2vec and fastText through gensim. Neither format holds code."""

import re
from collections.abc import Set
from pathlib import Path

import numpy as np

from czsl_bench.data.limits import unpacked_limit
from czsl_bench.errors import DataError, ResourceError, require_extra

_FASTTEXT_MARK = (793712314).to_bytes(4, "little")
_WORD2VEC_HEADER = re.compile(rb"(\d+) (\d+) *\r?\n")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x19]")  # in nearly any run of floats, and in no text


def is_binary(head: bytes) -> bool:
    """Say whether the first few kilobytes of a file are those of a binary vector file."""
    is_word2vec = _WORD2VEC_HEADER.match(head) and _CONTROL_BYTE.search(head)
    return bool(is_word2vec) or head.startswith(_FASTTEXT_MARK)


def read_binary_vectors(
    path: Path, head: bytes, wanted: Set[str]
) -> tuple[dict[str, np.ndarray], int]:
    """Return the vectors of those `wanted` words that the file has, and their width."""
    require_extra("gensim", "vectors", f"Reading the binary vectors in {path}")
    from gensim.models import KeyedVectors
    from gensim.models.fasttext import load_facebook_vectors

    header = _WORD2VEC_HEADER.match(head)
    try:
        if header:
            if 4 * int(header[1]) * int(header[2]) > unpacked_limit(path.stat().st_size):
                raise EOFError("its first line counts more vectors than it can hold")
            table = KeyedVectors.load_word2vec_format(
                str(path.absolute()), binary=True, unicode_errors="replace"
            )
        else:
            table = load_facebook_vectors(str(path.absolute()))
    except MemoryError as error:
        raise ResourceError(
            f"{path} does not fit in memory. Give the vectors as text, which is read line by line."
        ) from error
    except Exception as error:  # gensim raises nearly anything on a damaged file
        raise DataError(
            f"{path} can't be read as binary {'word2vec' if header else 'fastText'} vectors "
            f"({error!s:.100}). Fetch it again, or give the vectors as text."
        ) from error

    # fastText composes any word from its n-grams. A name of several words takes their mean instead.
    composable = {word for word in wanted if word == word.lower() and not re.search("[_ ]", word)}
    known = [w for w in wanted if w in table.key_to_index or (w in composable and w in table)]
    vectors = {word: np.array(table[word], dtype=np.float32) for word in known}
    if damaged := [word for word in sorted(known) if not np.isfinite(vectors[word]).all()]:
        raise DataError(f"{path}: the vector of {damaged[0]!r} is NaN or infinite. Fetch it again.")
    return vectors, table.vector_size

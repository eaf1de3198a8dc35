"""Turns names and sentences into word pieces."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import tokenizers

from czsl_bench.errors import WeightsError
from czsl_bench.runtime.files import refuse_lfs_pointer


def readable(name: str) -> str:
    """Spell a label as words: "Faux.Leather" and "faux_leather" become "faux leather"."""
    return " ".join(re.sub(r"[._]", " ", name.lower()).split())


@dataclass(frozen=True)
class Tokenizer:
    """`pieces` tokenises without special tokens. A prompt is `start`, pieces, `end`, then `pad`."""

    pieces: Callable[[str], list[int]]
    start: tuple[int, ...]
    end: int
    pad: int

    def later_pieces(self, text: str) -> list[int]:
        """Tokenise text that follows other words. SigLIP 2 marks the space before such a word."""
        return self.pieces(f"a {text}")[len(self.pieces("a")) :] if self.pieces(text) else []


def from_open_clip(tokenizer: Any) -> Tokenizer:
    """Find the special tokens by tokenising one word, since their attribute names vary."""
    word, framed = tokenizer.encode("photo"), tokenizer(["photo"])[0].tolist()
    at = framed.index(word[0])
    return Tokenizer(tokenizer.encode, tuple(framed[:at]), framed[at + len(word)], framed[-1])


@cache
def openai_tokenizer() -> Tokenizer:
    from open_clip import SimpleTokenizer

    return from_open_clip(SimpleTokenizer())


def from_file(path: Path, vocabulary: int) -> Tokenizer:
    """Read the tokenizer.json of a CLIP or SigLIP whose table has `vocabulary` rows."""
    refuse_lfs_pointer(path, WeightsError)
    try:
        words = tokenizers.Tokenizer.from_file(str(path))
        words.no_padding()
        words.no_truncation()
        *start, end = words.encode("").ids
    except Exception as error:  # the library has no class of its own
        raise WeightsError(f"{path} is no tokenizer of CLIP or SigLIP. Restore it.") from error
    if words.get_vocab_size() > vocabulary:
        raise WeightsError(
            f"{path} has {words.get_vocab_size()} tokens, and the model has {vocabulary}. "
            "Replace it with the model's own."
        )

    def pieces(text: str) -> list[int]:
        return words.encode(text, add_special_tokens=False).ids

    # The first SigLIP was trained on prompts that are padded with its end token.
    pad = end if words.id_to_token(end) == "</s>" else 0
    return Tokenizer(pieces, tuple(start), end, pad)

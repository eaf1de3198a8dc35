"""Turns names and sentences into word pieces."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from open_clip.tokenizer import HFTokenizer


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

    def pieces(text: str) -> list[int]:
        if isinstance(tokenizer, HFTokenizer):
            return tokenizer.tokenizer.encode(tokenizer.clean_fn(text), add_special_tokens=False)
        return tokenizer.encode(text)

    word, framed = pieces("photo"), tokenizer(["photo"])[0].tolist()
    at = framed.index(word[0])
    return Tokenizer(pieces, tuple(framed[:at]), framed[at + len(word)], framed[-1])

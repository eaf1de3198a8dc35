"""Turns names and sentences into word pieces."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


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


def from_open_clip(tokenizer: Any) -> Tokenizer:
    """Find the special tokens by tokenising one word, since their attribute names vary."""
    word, framed = tokenizer.encode("photo"), tokenizer(["photo"])[0].tolist()
    at = framed.index(word[0])
    return Tokenizer(tokenizer.encode, tuple(framed[:at]), framed[at + len(word)], framed[-1])

"""Finds installed fonts for the letters that matplotlib's own lacks, such as Chinese ones."""

import logging
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

log = logging.getLogger("czsl_bench")


def add_fallback_fonts(figure: Figure) -> None:
    """Give the figure's texts the fonts that their letters need, or warn that none is installed."""
    texts = figure.findobj(Text)
    letters = {letter for text in texts for letter in text.get_text() if not letter.isspace()}
    lacking = letters - _drawn_by(font_manager.findfont(font_manager.FontProperties()), letters)
    if not lacking:
        return
    # matplotlib's own list of fonts is cached, and misses any that were installed since.
    drawn = {file: _drawn_by(file, lacking) for file in sorted(font_manager.findSystemFonts())}
    families = []
    for file in sorted(drawn, key=lambda file: -len(drawn[file])):
        if drawn[file] & lacking:
            with suppress(NotImplementedError):  # a bitmap font, as for emoji, can't be scaled
                font_manager.fontManager.addfont(file)
                families.append(FT2Font(file).family_name)
                lacking -= drawn[file]
    for text in texts:
        text.set_fontfamily([*text.get_fontfamily(), *families])
    if lacking:
        _warn_once("".join(sorted(lacking)[:5]))


def _drawn_by(file: str, letters: set[str]) -> set[str]:
    try:
        font = FT2Font(file)
    except (OSError, RuntimeError):
        return set()
    if font.family_name.lstrip(".").replace(" ", "").startswith("LastResort"):
        return set()  # it has a box for every letter
    return {letter for letter in letters if font.get_char_index(ord(letter))}


@cache
def _warn_once(letters: str) -> None:
    log.warning(
        "No installed font has the letters %s, so the plot shows boxes for them. For Chinese, "
        "Japanese and Korean, install Noto Sans CJK (fonts-noto-cjk on Debian and Ubuntu).",
        letters,
    )

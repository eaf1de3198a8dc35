"""The one spelling of a label, whatever its letter case, spacing and form of accents."""

import re
import unicodedata


def tidy(label: str) -> str:
    """Return a label in lower case, with underscores between its words."""
    visible = re.sub("[\0\u00ad\u200b\u200e\u200f\u2060\ufeff]", "", label)
    words = unicodedata.normalize("NFKC", visible).lower().replace("_", " ").split()
    return "_".join(words)


def label_key(label: str) -> str:
    """Return what spellings such as `Faux.Leather` and `faux leather` have in common."""
    return tidy(label.replace(".", " "))

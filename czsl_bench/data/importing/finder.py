"""Finds the photo that a table names."""

import os
import unicodedata
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from czsl_bench.data.importing.labels import Row
from czsl_bench.data.photos import SUFFIXES
from czsl_bench.errors import DataError


class Finder:
    """Finds a file whatever its letter case or form of accents, and a photo without its suffix."""

    def __init__(self, base: Path) -> None:
        self._base = base.resolve()
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def __call__(self, row: Row) -> Path:
        """Return the absolute path of a row's photo, which may not exist."""
        wanted = Path(os.path.normpath(self._base / row.image))
        if os.path.isfile(wanted):  # noqa: PTH113 (the method raises on a name that is too long)
            return wanted
        folder = Path(wanted.anchor)
        for part in wanted.parent.parts[1:]:
            folder /= _only(self._named(folder, part), part, folder, row)
        names = [name for name in self._named(folder, wanted.name) if (folder / name).is_file()]
        if not names:
            names = [name for end in SUFFIXES for name in self._named(folder, wanted.name + end)]
        return folder / _only(names, wanted.name, folder, row)

    def _named(self, folder: Path, name: str) -> list[str]:
        """Return the names in a folder that Windows or macOS would take for `name`."""
        if folder not in self._listings:
            self._listings[folder] = defaultdict(list)
            with suppress(OSError, ValueError):
                for child in folder.iterdir():
                    self._listings[folder][_folded(child.name)].append(child.name)
        return self._listings[folder].get(_folded(name), [])


def _only(names: list[str], wanted: str, folder: Path, row: Row) -> str:
    if not names or wanted in names:
        return wanted
    if len(names) > 1:
        raise DataError(
            f"{row.place}: {wanted!r} could be {' or '.join(map(repr, sorted(names)))} in "
            f"{folder}. Spell it in full."
        )
    return names[0]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().strip()

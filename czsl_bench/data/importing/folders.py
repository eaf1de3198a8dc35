"""Finds photos on disk: in `attr obj` folders, or at the paths that a table gives."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from czsl_bench.data.importing.labels import SPLIT_NAMES, Row, check_spellings, tidy
from czsl_bench.data.photos import SUFFIXES
from czsl_bench.errors import DataError

log = logging.getLogger("czsl_bench")

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")


def read_folders(root: Path) -> list[Row]:
    """Return the photos at any depth in `attr obj/`, `SPLIT/attr obj/` or `attr obj/SPLIT/`."""
    rows, others = [], []
    for path in _files(root, frozenset()):
        folders = path.relative_to(root).parts[:-1]
        outer, inner = (SPLIT_NAMES.get(tidy(name)) for name in (*folders, "", "")[:2])
        if path.suffix.lower() not in SUFFIXES or len(folders) <= bool(outer):
            others.append(path)
        else:
            attr, obj = _pair(root.joinpath(*folders[: 1 + bool(outer)]))
            split = outer or inner
            rows.append(Row(str(path), path.relative_to(root).as_posix(), attr, obj, split))
    if not rows:
        raise DataError(
            f"{root} has no photo in a folder named `attr obj`, such as `red car`. "
            "Sort the photos into such folders, or import the table of their labels."
        )
    if others:
        log.warning(
            "Leaving out %d files that are no photos or are in no pair's folder, first %s.",
            len(others),
            others[0],
        )
    check_spellings(rows)
    return rows


def _files(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Walk through linked folders too, but not in circles, nor into an imported dataset."""
    try:
        children = sorted(folder.iterdir())
    except OSError as error:
        raise DataError(f"Can't read {folder}: {error.strerror}. Check its permissions.") from error
    if folder.resolve() in above or (above and any(child.suffix == ".t7" for child in children)):
        return
    for child in children:
        if not child.name.startswith(".") and child.name.lower() not in _CLUTTER:
            yield from _files(child, above | {folder.resolve()}) if child.is_dir() else [child]


def _pair(folder: Path) -> tuple[str, str]:
    if re.search("[\ud800-\udfff]", folder.name):  # as an archive from Windows may leave it
        raise DataError(f"The name of the folder {str(folder)!r} is not UTF-8. Rename it.")
    words = folder.name.split()
    words = [tidy(word) for word in (words if len(words) > 1 else tidy(folder.name).split("_"))]
    if len(words) != 2 or not all(words):
        raise DataError(
            f"Can't tell the attribute from the object in the name of {folder}. Put one space "
            "between them and underscores within them, as `dark_blue sports_car`, or import a "
            "table of labels."
        )
    return words[0], words[1]


class Finder:
    """Finds a file as Windows and macOS would, whatever its letter case or form of accents."""

    def __init__(self, base: Path) -> None:
        self._base = base.resolve()
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def __call__(self, row: Row) -> Path:
        """Return the absolute path of a row's photo, which may not exist."""
        wanted = Path(os.path.normpath(self._base / row.image))
        if os.path.isfile(wanted):  # noqa: PTH113 (the method raises on a name that is too long)
            return wanted
        path = Path(wanted.anchor)
        for part in wanted.parts[1:]:
            names = self._listing(path).get(_folded(part), [part])
            if part not in names and len(names) > 1:
                raise DataError(
                    f"{row.place}: {part!r} could be {' or '.join(map(repr, sorted(names)))} in "
                    f"{path}. Spell it exactly."
                )
            path /= part if part in names else names[0]
        return path

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            self._listings[folder] = defaultdict(list)
            with suppress(OSError):
                for child in folder.iterdir():
                    self._listings[folder][_folded(child.name)].append(child.name)
        return self._listings[folder]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().strip()

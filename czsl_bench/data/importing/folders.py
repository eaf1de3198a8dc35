"""Reads photos and their labels from `attr obj` folders."""

import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from czsl_bench.data.importing.labels import SPLIT_NAMES, Row, check_spellings
from czsl_bench.data.photos import SUFFIXES, is_clutter
from czsl_bench.data.spelling import tidy
from czsl_bench.errors import DataError
from czsl_bench.runtime.files import reading

log = logging.getLogger("czsl_bench")

# What file managers add to the name of a copy: "x 2", "x (2)", "x copy 2", "x - Copy", "Copy of x".
_COPY_MARK = re.compile(r"^copy of |([ _-]+copy| *\((\d+|copy)\)| \d+)+$", re.IGNORECASE)


def read_folders(root: Path) -> list[Row]:
    """Return the photos at any depth in `attr obj/`, `SPLIT/attr obj/` or `attr obj/SPLIT/`."""
    rows, others, pairs = [], [], {}
    for path in _files(root, frozenset()):
        folders = path.relative_to(root).parts[:-1]
        outer, inner = (SPLIT_NAMES.get(tidy(name)) for name in (*folders, "", "")[:2])
        if path.suffix.lower() not in SUFFIXES or len(folders) <= bool(outer):
            others.append(path)
        else:
            folder = root.joinpath(*folders[: 1 + bool(outer)])
            attr, obj = pairs[folder] = _pair(folder)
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
    _refuse_copied_folders(pairs)
    check_spellings(rows)
    return rows


def _files(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Walk through linked folders too, but not in circles, nor into an imported dataset."""
    with reading(folder):
        children = sorted(folder.iterdir())
    if folder.resolve() in above or (above and any(child.suffix == ".t7" for child in children)):
        return
    for child in children:
        if not is_clutter(child.name):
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


def _refuse_copied_folders(pairs: Mapping[Path, tuple[str, str]]) -> None:
    """`dry_box 2` reads as the attribute `dry_box`, but may well be a copy of `dry_box`."""
    names = {folder.name for folder in pairs}
    attrs, objs = {attr for attr, _ in pairs.values()}, {obj for _, obj in pairs.values()}
    for folder in pairs:
        unmarked = _COPY_MARK.sub("", folder.name)
        words = tidy(unmarked).split("_")
        names_a_pair = any(
            "_".join(words[:i]) in attrs and "_".join(words[i:]) in objs for i in range(len(words))
        )
        if unmarked != folder.name and names_a_pair:
            original = unmarked
        else:  # the mark may be a word of any language
            original = folder.name.rpartition(" ")[0]
            if original not in names:
                continue
        raise DataError(
            f"The folder {folder} looks like a copy of {original!r}. Move its photos there and "
            "delete it. If it is a pair of its own, import a table of labels."
        )

"""`czsl-bench data import`"""

import logging
import os
import shutil
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from czsl_bench.data.check import Flaws, flawed
from czsl_bench.data.importing.finder import Finder
from czsl_bench.data.importing.folders import read_folders
from czsl_bench.data.importing.labels import Row
from czsl_bench.data.importing.splitting import TRAIN_SHARE, cut_split
from czsl_bench.data.importing.table import hub_tables, read_hub_folder, read_table
from czsl_bench.data.importing.unseen import Wanted, choose_unseen, is_unseen
from czsl_bench.data.layout import Dataset, read_dataset, write_layout
from czsl_bench.data.leaks import Placed, find_leaks
from czsl_bench.data.limits import check_vocabulary
from czsl_bench.data.paths import move_in, staging
from czsl_bench.data.photos import decode_photos
from czsl_bench.data.split_files import METADATA, SPLITS, missing_parts
from czsl_bench.data.statistics import oddities, summarise
from czsl_bench.data.tables.columns import Columns
from czsl_bench.errors import ConfigError, DataError, some_of
from czsl_bench.runtime.files import user_path, writing_to
from czsl_bench.runtime.progress import progress

log = logging.getLogger("czsl_bench")

Photos = dict[Path, Row]

_SHARE_TOLERANCE = 0.05  # of training's share of the photos, before a warning


def import_dataset(
    source: str | Path,
    out: str | Path,
    *,
    seed: int = 0,
    allow_flaws: bool = False,
    columns: str | Mapping[str, str] | None = None,
    images: str | Path | None = None,
    train_share: float = TRAIN_SHARE,
    unseen_attrs: Wanted = None,
    unseen_objs: Wanted = None,
) -> dict[str, Any]:
    """Copy the photos of a table, or of `attr obj` folders, into a new dataset at `out`.

    Where the source gives no split, `seed` cuts one that trains on `train_share` of the photos.
    With `allow_flaws`, unusable photos are left out and leaked ones kept. `columns` gives a table's
    headers, as {"image": "id"} or "image=id", and `images` the folder that its paths start from.
    `unseen_attrs` and `unseen_objs` are names, or a share of them, whose training photos are left
    out. With either, the source may also be a dataset. Returns the dataset's counts and `warnings`.
    """
    source, out = user_path(source), user_path(out)
    if not 0 < train_share < 1:
        raise ConfigError(f"--train-share is {train_share}. Give a share between 0 and 1, as 0.7.")
    is_table = not source.is_dir() or bool(hub_tables(source))
    if not is_table and (columns or images):
        raise ConfigError(f"--columns and --images are for a table, and {source} is a folder.")
    base = user_path(images) if images else source if source.is_dir() else source.parent
    if images and not base.is_dir():
        raise DataError(f"--images {base} is no folder. Give the folder that holds the photos.")
    with writing_to(out):
        if out.exists() and missing_parts(out) and not _is_empty(out):
            raise _taken(out)
    if (source / METADATA).exists() and not (unseen_attrs or unseen_objs):
        raise DataError(f"{source} is a dataset already. Give it to `czsl-bench run --datasets`.")
    photos = _read_photos(source, base, Columns(columns))
    pixels, faults = decode_photos(list(photos))
    unusable = {
        path: f"{path} ({reason})" + (f" in {photos[path].place}" if is_table else "")
        for path, reason in faults.items()
    }
    photos = {path: row for path, row in photos.items() if path not in unusable}
    placed = [Placed(p, row.split, pixels[p], row.group) for p, row in photos.items() if row.split]
    warnings = Flaws(unusable, find_leaks(placed)).messages()
    if not photos:
        start = "--images" if images else "the table's folder"
        hint = f" Paths start from {start}, {base.resolve()}; name another with --images DIR."
        raise DataError(
            f"No photo can be read. {warnings[0]}{hint if is_table else ''} "
            f"Correct the photos or {source}."
        )
    if warnings and not allow_flaws:
        raise flawed(warnings, f"Correct the photos or {source}")
    warnings += _relabelled_copies(photos, pixels)

    if any(row.split for row in photos.values()):
        _check_given_split(photos, source)
    else:
        warnings += _ungrouped(photos)
        photos, left_out = _cut(photos, pixels, seed, train_share)
        warnings += left_out + _missed_share(photos, train_share)
    if unseen_attrs or unseen_objs:
        photos = _without_unseen_in_training(photos, unseen_attrs, unseen_objs, seed)
    dataset = _write(photos, out)
    return {**summarise(dataset), "errors": [], "warnings": [*warnings, *oddities(dataset)]}


def _is_empty(folder: Path) -> bool:
    """Hidden files, such as .gitkeep or what a killed import left, don't count."""
    return folder.is_dir() and all(child.name.startswith(".") for child in folder.iterdir())


def _read_photos(source: Path, base: Path, columns: Columns) -> Photos:
    """Return each file once, sorted, so that the order of the rows decides nothing."""
    if (source / METADATA).exists():
        rows = _rows_of(read_dataset(source))
    elif not source.is_dir():
        rows = read_table(source, columns)
    elif hub_tables(source):
        rows = read_hub_folder(source, columns)
    else:
        rows = read_folders(source)
    check_vocabulary(len({row.attr for row in rows}), len({row.obj for row in rows}), source)
    find = Finder(base)
    photos: Photos = {}
    for row in rows:
        first = photos.setdefault(find(row), row)
        if replace(row, place=first.place, image=first.image) != first:
            raise DataError(
                f"{row.place} gives {row.image} another label, split or group than {first.place} "
                "does. Keep one row for each photo."
            )
    if len(photos) < len(rows):
        log.warning("%d rows repeat another, and count once.", len(rows) - len(photos))
    return dict(sorted(photos.items(), key=lambda item: item[0].as_posix()))


def _rows_of(dataset: Dataset) -> list[Row]:
    """Names keep their spelling, so that models and word vectors of the dataset still fit."""
    rows = []
    for split in dataset.splits:
        names = [(dataset.attrs[attr], dataset.objs[obj]) for attr, obj in split.labels.tolist()]
        for image, path, (attr, obj) in zip(split.images, split.paths, names, strict=True):
            group = dataset.groups.get(image)
            rows.append(Row(str(path), str(path.absolute()), attr, obj, split.name, group))
    return rows


def _relabelled_copies(photos: Photos, pixels: Mapping[Path, str]) -> list[str]:
    firsts: dict[str, Row] = {}
    found = []
    for path, row in photos.items():
        first = firsts.setdefault(pixels[path], row)
        if (first.attr, first.obj) != (row.attr, row.obj):
            found.append(f"{first.image} and {row.image}")
    message = f"Identical images with different labels ({len(found):,}): {some_of(found)}."
    return [message] if found else []


def _ungrouped(photos: Photos) -> list[str]:
    """A merged cell gives its value to its first row alone, and the rest would leak."""
    alone = [row.place for row in photos.values() if not row.group]
    if len(alone) in (0, len(photos)):
        return []
    return [
        f"{len(alone):,} photos have no group and may go to any split, as in {alone[0]}. "
        "If they belong to one, fill in every row: a merged cell counts for its first row only."
    ]


def _check_given_split(photos: Photos, source: Path) -> None:
    if blank := next((row for row in photos.values() if not row.split), None):
        raise DataError(
            f"{blank.place}: no split, though other photos have one. Give one to every photo, or "
            "to none and have a split cut."
        )
    if absent := [split for split in SPLITS if split not in {r.split for r in photos.values()}]:
        raise DataError(
            f"{source} has no {' or '.join(absent)} photo. Give some to each of train, val and "
            "test, or give no split and have one cut."
        )


def _cut(
    photos: Photos, pixels: Mapping[Path, str], seed: int, train_share: float
) -> tuple[Photos, list[str]]:
    """Copies of one photo stay together, as the members of a group do."""
    ties = [
        [pixels[path], *([("group", row.group)] if row.group else [])]
        for path, row in photos.items()
    ]
    splits = cut_split([(row.attr, row.obj) for row in photos.values()], ties, seed, train_share)
    log.info("No split was given, so one is cut with seed %d.", seed)
    kept = {p: replace(photos[p], split=s) for p, s in zip(photos, splits, strict=True) if s}
    left_out = (
        f"{len(photos) - len(kept):,} of the {len(photos):,} photos are left out: their groups "
        "span many pairs, and they would show an unseen pair in another split."
    )
    return kept, [left_out] if len(kept) < len(photos) else []


def _without_unseen_in_training(photos: Photos, attrs: Wanted, objs: Wanted, seed: int) -> Photos:
    pairs = {s: {(r.attr, r.obj) for r in photos.values() if r.split == s} for s in SPLITS}
    unseen = choose_unseen(pairs, attrs, objs, seed)
    kept = {
        path: row
        for path, row in photos.items()
        if row.split != "train" or not is_unseen((row.attr, row.obj), unseen)
    }
    names = ", ".join([*sorted(unseen[0]), *sorted(unseen[1])])
    log.info("Leaving out the %s training photos of %s.", f"{len(photos) - len(kept):,}", names)
    return kept


def _missed_share(photos: Photos, train_share: float) -> list[str]:
    counts = Counter(row.split for row in photos.values())
    share = counts["train"] / len(photos)
    if abs(share - train_share) <= _SHARE_TOLERANCE:
        return []
    return [
        f"Training has {share:.0%} of the photos, not the {train_share:.0%} that was asked: pairs "
        "are held out whole, groups stay together, and a seen pair keeps a third of its photos. "
        "For other shares, add pairs or photos, make the groups smaller, or give a split column."
    ]


def _write(photos: Photos, out: Path) -> Dataset:
    """Images are named by their paths below the deepest folder that holds them all."""
    base = os.path.commonpath([path.parent for path in photos])
    # An empty folder may be a mounted disk, into which nothing can be renamed from outside.
    with staging(out if _is_empty(out) else out.resolve().parent) as folder:
        records = []
        with writing_to(out), progress("Copying", len(photos), "image") as bar:
            for path, row in photos.items():
                image = path.relative_to(base).as_posix()
                (folder / "images" / image).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, folder / "images" / image)
                record = {"image": image, "attr": row.attr, "obj": row.obj, "set": str(row.split)}
                records.append(record | {"group": row.group} if row.group else record)
                bar.update()
        write_layout(folder, records)
        if not missing_parts(out):
            old, new = read_dataset(out), read_dataset(folder)
            if _identity(old) != _identity(new):
                raise _taken(out)
            log.info("%s holds the same import already.", out)
            return old
        move_in(folder, out)
    return read_dataset(out)


def _identity(dataset: Dataset) -> object:
    """Groups count only where they are torn, since earlier releases stored none."""
    train, val, test = (set(map(dataset.groups.get, s.images)) - {None} for s in dataset.splits)
    torn = (train & val) | (train & test) | (val & test)
    return dataset.split_hash, [split.found_hashes for split in dataset.splits], torn


def _taken(out: Path) -> DataError:
    return DataError(
        f"{out} holds other data, which an import never replaces. Choose another --out."
    )

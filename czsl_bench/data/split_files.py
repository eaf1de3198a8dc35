"""Finds the metadata, pair lists and images of a dataset, under the names that copies give them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from czsl_bench.errors import DataError
from czsl_bench.runtime.files import user_path

SPLITS = ("train", "val", "test")
PAIR_LISTS = "compositional-split-natural"
METADATA = f"metadata_{PAIR_LISTS}.t7"
_OLDER_PAIR_LISTS = "compositional-split"  # beside metadata.t7


class SplitFiles(NamedTuple):
    folder: Path
    metadata: Path
    pair_lists: Path  # a folder, which may not exist


def resolve_data_root(data_root: str | Path | None) -> Path:
    """Return `data_root`, else `$CZSL_BENCH_DATA`, else `data` in the working folder."""
    return user_path(data_root or os.environ.get("CZSL_BENCH_DATA") or "data")


def pair_list(pair_lists: Path, split: str) -> Path:
    """Return the file of one split, in a folder of pair lists."""
    return pair_lists / f"{split}_pairs.txt"


def missing_parts(folder: Path) -> list[Path]:
    """Return what `folder` lacks of the standard layout."""
    lists = [pair_list(folder / PAIR_LISTS, split) for split in SPLITS]
    return [part for part in (folder / "images", folder / METADATA, *lists) if not part.exists()]


def metadata_files(path: Path) -> list[Path]:
    """Return the metadata files of a folder, or `path` itself if it is one."""
    if path.suffix == ".t7" and path.is_file():
        return [path]
    return sorted([*path.glob("metadata.t7"), *path.glob("metadata_*.t7")])


def find_split_files(path: Path) -> SplitFiles:
    """Return the files of a dataset, given its folder or one of its metadata files."""
    folder, found = path.parent if path.is_file() else path, metadata_files(path)
    if not found or not (folder / "images").exists():
        raise DataError(
            f"{folder / ('images' if found else METADATA)} is missing. A dataset folder holds "
            f"images/, {METADATA} and {PAIR_LISTS}/{{train,val,test}}_pairs.txt. Point to the "
            "folder that has them, or make one from your own photos with `czsl-bench data import`."
        )
    metadata = folder / METADATA if folder / METADATA in found else found[0]
    if metadata.name != METADATA and len(found) > 1:
        raise DataError(
            f"{folder} holds several splits: {', '.join(file.name for file in found)}. "
            f"To choose one, give its file in place of the dataset, as {found[0]}."
        )
    if metadata.name == "metadata.t7":
        name = _OLDER_PAIR_LISTS if (folder / _OLDER_PAIR_LISTS).is_dir() else PAIR_LISTS
    else:
        name = metadata.stem.removeprefix("metadata_")
    # Lists beside the metadata could belong to any of several splits.
    if not _has_lists(folder / name) and _has_lists(folder) and len(metadata_files(folder)) == 1:
        return SplitFiles(folder, metadata, folder)
    return SplitFiles(folder, metadata, folder / name)


def _has_lists(folder: Path) -> bool:
    return any(pair_list(folder, split).exists() for split in SPLITS)


def image_files(folder: Path, images: Sequence[str]) -> list[str]:
    """Return where each image is. Its top folder may have spaces for underscores, or the reverse.

    The archive of MIT-States has `wet dog/` where its metadata has `wet_dog/`.
    """
    on_disk = set()
    with suppress(OSError):
        on_disk = {child.name for child in folder.iterdir()}
    by_underscores = {name.replace(" ", "_"): name for name in sorted(on_disk)}
    files, start = [], str(folder)
    for image in images:
        top, slash, rest = image.partition("/")
        if slash and top not in on_disk:
            top = by_underscores.get(top.replace(" ", "_"), top)
        files.append(os.path.join(start, f"{top}{slash}{rest}"))  # noqa: PTH118 - as text
    return files

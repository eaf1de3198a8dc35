"""Finds the folder of a dataset that is given by name or path. It needs no torch."""

from contextlib import suppress
from pathlib import Path

from czsl_bench.data.limits import check_open_world
from czsl_bench.data.pair_lists import read_pair_list
from czsl_bench.data.split_files import (
    find_split_files,
    metadata_files,
    missing_parts,
    pair_list,
    resolve_data_root,
)
from czsl_bench.errors import DataError, did_you_mean
from czsl_bench.hooks import DatasetSpec
from czsl_bench.registry import Entry, Registry
from czsl_bench.runtime.files import user_path


def registered(name: str | Path, registry: Registry) -> Entry | None:
    """Return the entry of a registered name. A `Path` never has one."""
    is_registered = isinstance(name, str) and registry.has("datasets", name)
    return registry.get("datasets", str(name)) if is_registered else None


def find_folder(name: str | Path, root: Path, registry: Registry) -> Path:
    """Return the folder of a dataset, or the metadata file that was given in its place."""
    if entry := registered(name, registry):
        spec = entry.spec
        return Path(entry.load(spec.prepare)(root)) if spec.prepare else _usual_folder(spec, root)
    given = user_path(name)
    places = given, root / given
    if found := [p for p in places if metadata_files(p)] or [p for p in places if p.is_dir()]:
        return found[0]
    known = [entry.spec.name for entry in registry.entries("datasets")]
    raise DataError(
        f"Unknown dataset {str(name)!r}: it is neither a registered name nor a folder."
        f"{did_you_mean(given.name, known)} `czsl-bench list datasets` shows the names."
    )


def usual_folders(spec: DatasetSpec, root: Path) -> list[Path]:
    """Return where a dataset may be; those that exist come first, the fullest at the front."""
    folders = [root / folder for folder in (spec.name, *spec.folders)]
    return sorted(folders, key=lambda folder: (len(missing_parts(folder)), not folder.is_dir()))


def _usual_folder(spec: DatasetSpec, root: Path) -> Path:
    folders = usual_folders(spec, root)
    if folders[0].is_dir():
        return folders[0]
    if "download" in spec.card:
        other_way = f", or fetch it with `czsl-bench data download {spec.name}`"
    else:
        other_way = f". Its source: {spec.card['source']}" if "source" in spec.card else ""
    raise DataError(
        f"Dataset {spec.name!r} is not at {' or '.join(map(str, folders))}. Give the folder that "
        f"holds it with --data-root{other_way}."
    )


def refuse_huge_open_world(
    name: str | Path, data_root: str | Path | None, registry: Registry
) -> None:
    """Look at the training pairs alone. The planner checks the whole dataset later."""
    entry = registered(name, registry)
    if entry and entry.spec.prepare:  # preparing it may load torch
        return
    with suppress(DataError, OSError):
        files = find_split_files(find_folder(name, resolve_data_root(data_root), registry))
        attrs, objs = zip(*read_pair_list(pair_list(files.pair_lists, "train")), strict=True)
        check_open_world(len(set(attrs)), len(set(objs)), files.folder.name)

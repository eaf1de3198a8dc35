"""Finds a dataset from its name or its folder."""

import logging
from dataclasses import replace
from pathlib import Path

from czsl_bench.data.layout import Dataset, read_dataset
from czsl_bench.data.split_files import metadata_files, missing_parts, resolve_data_root
from czsl_bench.errors import DataError, did_you_mean
from czsl_bench.hooks import DatasetSpec
from czsl_bench.registry import Entry, Registry, name_key
from czsl_bench.runtime.files import user_path

log = logging.getLogger("czsl_bench")


def load_dataset(
    name: str | Path, data_root: str | Path | None = None, registry: Registry | None = None
) -> tuple[Dataset, Entry | None]:
    """Return a dataset and its registry entry, which a folder without a card lacks.

    `name` is a registered name, a folder, or one of a folder's metadata files.
    """
    registry, root = registry or Registry(), resolve_data_root(data_root)
    if isinstance(name, str) and registry.has("datasets", name):
        entry = registry.get("datasets", name)
        folder = _folder_of(entry, root)
        for other in (Path(name), root / name):
            if metadata_files(other) and other.resolve() != folder.resolve():
                log.warning(
                    "Using the registered %s. For your own, give %s.", name, other.resolve()
                )
        return read_dataset(folder, name), entry

    given = user_path(name)
    folders = [folder for folder in (given, root / given) if _may_be_dataset(folder)]
    if not folders:
        known = [entry.spec.name for entry in registry.entries("datasets")]
        raise DataError(
            f"Unknown dataset {str(name)!r}: it is neither a registered name nor a folder."
            f"{did_you_mean(given.name, known)} `czsl-bench list datasets` shows the names."
        )
    folder = next((each for each in folders if metadata_files(each)), folders[0])
    dataset = read_dataset(folder)
    named = namesake(dataset, registry)
    # Another spelling, such as UT-Zappos, is checked against the card, but keeps its own name.
    is_spelled_alike = named and dataset.name in (named.spec.name, *named.spec.folders)
    if named and is_spelled_alike and _has_size_of(dataset, named.spec):
        log.info("%s is the %s dataset, so its recipes apply.", folder, named.spec.name)
        return replace(dataset, name=named.spec.name), named
    return dataset, None


def _may_be_dataset(path: Path) -> bool:
    return path.is_dir() or (path.suffix == ".t7" and path.is_file())


def namesake(dataset: Dataset, registry: Registry) -> Entry | None:
    """Return the registered dataset that goes by this one's name, whatever its content."""
    for entry in registry.entries("datasets"):
        if name_key(dataset.name) in map(name_key, (entry.spec.name, *entry.spec.folders)):
            return entry
    return None


def usual_folders(spec: DatasetSpec, root: Path) -> list[Path]:
    """Return where a dataset may be; those that exist come first, the fullest at the front."""
    folders = [root / folder for folder in (spec.name, *spec.folders)]
    return sorted(folders, key=lambda folder: (len(missing_parts(folder)), not folder.is_dir()))


def _folder_of(entry: Entry, root: Path) -> Path:
    spec: DatasetSpec = entry.spec
    if spec.prepare is not None:
        return Path(entry.load(spec.prepare)(root))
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


def _has_size_of(dataset: Dataset, spec: DatasetSpec) -> bool:
    """A folder takes a card only if it has both the card's name and its vocabulary's size."""
    counts = spec.card.get("counts", {})
    return (counts.get("attrs"), counts.get("objs")) == (len(dataset.attrs), len(dataset.objs))

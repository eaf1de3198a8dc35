"""Loads a dataset from its name or its folder, and matches it with a card."""

import logging
from dataclasses import replace
from pathlib import Path

from czsl_bench.data.layout import Dataset, read_dataset
from czsl_bench.data.lookup import find_folder, registered
from czsl_bench.data.split_files import metadata_files, resolve_data_root
from czsl_bench.hooks import DatasetSpec
from czsl_bench.registry import Entry, Registry, name_key

log = logging.getLogger("czsl_bench")


def load_dataset(
    name: str | Path, data_root: str | Path | None = None, registry: Registry | None = None
) -> tuple[Dataset, Entry | None]:
    """Return a dataset and its registry entry, which a folder without a card lacks.

    `name` is a registered name, a folder, or one of a folder's metadata files.
    """
    registry, root = registry or Registry(), resolve_data_root(data_root)
    folder = find_folder(name, root, registry)
    if entry := registered(name, registry):
        for other in (Path(name), root / name):
            if metadata_files(other) and other.resolve() != folder.resolve():
                log.warning(
                    "Using the registered %s. For your own, give %s.", name, other.resolve()
                )
        return read_dataset(folder, str(name)), entry

    dataset = read_dataset(folder)
    named = namesake(dataset, registry)
    # Another spelling, such as UT-Zappos, is checked against the card, but keeps its own name.
    is_spelled_alike = named and dataset.name in (named.spec.name, *named.spec.folders)
    if named and is_spelled_alike and _has_size_of(dataset, named.spec):
        log.info("%s is the %s dataset, so its recipes apply.", folder, named.spec.name)
        return replace(dataset, name=named.spec.name), named
    return dataset, None


def namesake(dataset: Dataset, registry: Registry) -> Entry | None:
    """Return the registered dataset that goes by this one's name, whatever its content."""
    for entry in registry.entries("datasets"):
        if name_key(dataset.name) in map(name_key, (entry.spec.name, *entry.spec.folders)):
            return entry
    return None


def _has_size_of(dataset: Dataset, spec: DatasetSpec) -> bool:
    """A folder takes a card only if it has both the card's name and its vocabulary's size."""
    counts = spec.card.get("counts", {})
    return (counts.get("attrs"), counts.get("objs")) == (len(dataset.attrs), len(dataset.objs))

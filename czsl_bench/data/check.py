"""Finds the flaws that would spoil a result: unusable, leaked and contradictory images."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from czsl_bench.data.hashing import hash_pixels
from czsl_bench.data.layout import METADATA, Dataset, FlawCounts, Split
from czsl_bench.data.leaks import Placed, find_leaks
from czsl_bench.data.locate import load_dataset, namesake
from czsl_bench.data.statistics import departures, oddities, summarise, unscorable
from czsl_bench.errors import DataError, some_of
from czsl_bench.registry import Entry, Registry
from czsl_bench.runtime.memory import collection_paused

log = logging.getLogger("czsl_bench")


@dataclass(frozen=True)
class Flaws:
    """What is wrong with a set of images. Each item names its file."""

    unusable: Mapping[Path, str]
    leaks: list[str]
    contradictions: Sequence[str] = ()

    def messages(self) -> list[str]:
        kinds = {
            "Missing or unreadable images": list(self.unusable.values()),
            "Images that leak between splits": self.leaks,
            "Images with contradictory labels": list(self.contradictions),
        }
        return [f"{kind} ({len(all_):,}): {some_of(all_)}." for kind, all_ in kinds.items() if all_]


def flawed(messages: list[str], remedy: str = f"Correct the files or {METADATA}") -> DataError:
    """Return the error that reports flaws."""
    return DataError(f"{' '.join(messages)} {remedy}, or go on with --allow-flaws.")


def check_dataset(
    dataset: str | Path,
    *,
    data_root: str | Path | None = None,
    allow_flaws: bool = False,
    registry: Registry | None = None,
) -> dict[str, Any]:
    """Return the counts of a dataset, given by name or folder, with its `errors` and `warnings`.

    `flaws` lists every flawed file. Files that can't be read as a dataset raise `DataError`.
    """
    registry = registry or Registry()
    data, entry = load_dataset(dataset, data_root, registry)
    data = _without_standard_skips(data, entry, registry)
    flaws = _find_flaws(data)
    errors, warnings = flaws.messages(), _warnings(data, entry, registry)
    if allow_flaws or _is_official(entry):
        errors, warnings = [], errors + warnings
    every = [*flaws.unusable.values(), *flaws.leaks, *flaws.contradictions]
    return {**summarise(data), "errors": errors, "warnings": warnings, "flaws": every}


@collection_paused()
def check_before_training(
    dataset: Dataset, entry: Entry | None, registry: Registry, allow_flaws: bool = False
) -> Dataset:
    """Return the dataset to run on, or raise if it has flaws that are not allowed.

    Going on leaves unusable images out, which changes the split's hash. Leaked images and those
    with contradictory labels stay, as they do in the papers' figures.
    """
    dataset = _without_standard_skips(dataset, entry, registry)
    flaws = _find_flaws(dataset)
    if flaws.messages() and not (allow_flaws or _is_official(entry)):
        raise flawed(flaws.messages())
    counts = FlawCounts(
        leaked=len(flaws.leaks),
        unusable=len(flaws.unusable) + len(flaws.contradictions),
        skipped=len(dataset.skipped_records),
    )
    dataset = replace(dataset, flaws=counts)
    for warning in flaws.messages() + _warnings(dataset, entry, registry):
        log.warning("%s: %s", dataset.name, warning)
    if flaws.unusable:
        train, val, test = (_without(split, flaws.unusable) for split in dataset.splits)
        log.warning("Going on without the unusable images; the results are ranked apart.")
        dataset = replace(dataset, train=train, val=val, test=test)
    if lack := next(unscorable(dataset), None):
        raise DataError(f"{dataset.folder}: {lack} Give it images of seen and of unseen pairs.")
    return dataset


def _is_official(entry: Entry | None) -> bool:
    return bool(entry and entry.spec.card.get("official"))


def _without_standard_skips(dataset: Dataset, entry: Entry | None, registry: Registry) -> Dataset:
    """An official split that matches its card is meant to skip whatever records it skips."""
    if dataset.skipped_records and _is_official(entry):
        is_standard = is_standard_split(dataset, entry, registry)
        return replace(dataset, skipped_records=()) if is_standard else dataset
    return dataset


def _find_flaws(dataset: Dataset) -> Flaws:
    """Return the flaws that can be allowed, and raise for a split that has no image at all."""
    unusable: dict[Path, str] = {}
    placed = []
    for split in dataset.splits:
        pixels, faults = hash_pixels(
            split.files, split.found_hashes, f"{dataset.name} {split.name}"
        )
        unusable |= {path: f"{path} ({reason})" for path, reason in faults.items()}
        if not any(pixels):
            raise DataError(
                f"No {split.name} image can be read, first {unusable[split.paths[0]]}. "
                f"Restore them in {split.folder}."
            )
        placed += [
            Placed(file, split.name, pixel_hash, dataset.groups.get(image))
            for file, image, pixel_hash in zip(split.files, split.images, pixels, strict=True)
            if pixel_hash
        ]
    return Flaws(unusable, find_leaks(placed), _contradictions(dataset))


def _contradictions(dataset: Dataset) -> list[str]:
    """Name the files to which the records give more than one label."""
    labels = defaultdict(set)
    for split in dataset.splits:
        for (attr, obj), rows in split.rows_by_pair.items():
            label = f"'{dataset.attrs[attr]} {dataset.objs[obj]}'"
            for row in rows:
                labels[split.files[row]].add(label)
    return [
        f"{file} is {' and '.join(sorted(own))}" for file, own in labels.items() if len(own) > 1
    ]


def _warnings(dataset: Dataset, entry: Entry | None, registry: Registry) -> list[str]:
    return [*_departures(dataset, entry, registry), *oddities(dataset)]


def _departures(dataset: Dataset, entry: Entry | None, registry: Registry) -> list[str]:
    standard = entry or namesake(dataset, registry)
    cards = [each.spec for each in registry.entries("datasets")]
    return list(departures(dataset, standard.spec if standard else None, cards))


def is_standard_split(dataset: Dataset, entry: Entry | None, registry: Registry) -> bool | None:
    """Say whether a dataset matches the card of its name; None if no card has that name."""
    if not (entry or namesake(dataset, registry)):
        return None
    return not _departures(dataset, entry, registry)


def _without(split: Split, unusable: Collection[Path]) -> Split:
    return split.select([i for i, path in enumerate(split.paths) if path not in unusable])

"""Reads and writes the field's standard layout.

DATASET/images/
DATASET/compositional-split-natural/{train,val,test}_pairs.txt
DATASET/metadata_compositional-split-natural.t7
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from czsl_bench.data.hashing import hash_files
from czsl_bench.data.limits import check_open_world, check_vocabulary
from czsl_bench.data.metadata import LabelledImage, image_path, labelled_records
from czsl_bench.data.pair_lists import Pair, read_pair_list, write_pair_list
from czsl_bench.data.split_files import (
    METADATA,
    PAIR_LISTS,
    SPLITS,
    find_split_files,
    image_files,
    pair_list,
)
from czsl_bench.errors import DataError
from czsl_bench.runtime.files import atomic_path, hash_json
from czsl_bench.runtime.memory import collection_paused


@dataclass(frozen=True, eq=False)
class Split:
    """One split. Pairs are rows of (attribute index, object index)."""

    name: str
    folder: Path  # that `images` are relative to
    images: tuple[str, ...]
    labels: Tensor  # [N, 2]
    pairs: Tensor  # [m, 2], sorted: the split's pair list

    def __len__(self) -> int:
        return len(self.images)

    def select(self, rows: Sequence[int]) -> "Split":
        """Return the split with only these images, and with its whole pair list."""
        images = tuple(self.images[row] for row in rows)
        selected = replace(self, images=images, labels=self.labels[list(rows)])
        if "found_hashes" in vars(self):  # they must stay those that the run's hash was made of
            vars(selected)["found_hashes"] = [self.found_hashes[row] for row in rows]
        return selected

    def fraction(self, share: float, most: int | None = None) -> "Split":
        """Keep `share` of each pair's images: the nearest whole number, from one to `most`.

        A pair's images are ranked by a hash of their names, so the choice depends on neither a
        seed nor the order of the records, and a smaller share is part of a larger one.
        """
        if share == 1 and most is None:
            return self
        kept = []
        for rows in self.rows_by_pair.values():
            ranked = sorted(rows, key=lambda row: hash_json(self.images[row], 64))
            kept += ranked[: _kept_of(len(rows), share, most)]
        return self.select(sorted(kept))

    def count_fraction(self, share: float, most: int | None = None) -> int:
        """Return the length of `fraction`, without choosing its images."""
        return sum(_kept_of(len(rows), share, most) for rows in self.rows_by_pair.values())

    @cached_property
    def files(self) -> list[str]:
        """The paths as text. Making a `Path` of each would slow the start of every command."""
        return image_files(self.folder, self.images)

    @cached_property
    def paths(self) -> list[Path]:
        return list(map(Path, self.files))

    @cached_property
    def rows_by_pair(self) -> dict[tuple[int, int], list[int]]:
        """The images of each pair that the split shows."""
        rows = defaultdict(list)
        for row, (attr, obj) in enumerate(self.labels.tolist()):
            rows[attr, obj].append(row)
        return dict(rows)

    @cached_property
    def found_hashes(self) -> list[str | None]:
        """The hash of each image's file, or None where there is no file to read."""
        return hash_files(self.files)

    @cached_property
    def content_hashes(self) -> list[str]:
        """Hash every image, which also finds a missing one before any training."""
        if None in self.found_hashes:
            raise DataError(
                f"{self.found_hashes.count(None)} of the {len(self)} {self.name} images can't be "
                f"read, first {self.paths[self.found_hashes.index(None)]}. "
                f"Restore them, or take their records out of {METADATA}."
            )
        return list(filter(None, self.found_hashes))


def _kept_of(count: int, share: float, most: int | None) -> int:
    return min(max(round(share * count), 1), most or count)


class FlawCounts(NamedTuple):
    """All are zero in a sound dataset."""

    leaked: int = 0  # validation and test images whose pixels or group are in an earlier split
    unusable: int = 0  # unreadable images, which are left out, and those with several labels
    skipped: int = 0  # labelled records that are left out, since no list has their pair


@dataclass(frozen=True, eq=False)
class Dataset:
    """A dataset; the vocabularies are the sorted unions over its three pair lists."""

    name: str
    folder: Path
    attrs: tuple[str, ...]
    objs: tuple[str, ...]
    train: Split
    val: Split
    test: Split
    flaws: FlawCounts = FlawCounts()  # noqa: RUF009 - a tuple is immutable
    skipped_records: tuple[LabelledImage, ...] = ()
    groups: Mapping[str, str] = field(default_factory=dict)  # by image, where it has one
    absent_lists: tuple[Path, ...] = ()  # whose pairs are derived from the records

    @property
    def splits(self) -> tuple[Split, Split, Split]:
        return self.train, self.val, self.test

    def world_pairs(self, world: str) -> Tensor:
        """Return a world's whole list of pairs [P, 2], sorted."""
        if world == "open":
            check_open_world(len(self.attrs), len(self.objs), self.name)
            return torch.cartesian_prod(torch.arange(len(self.attrs)), torch.arange(len(self.objs)))
        return torch.cat([split.pairs for split in self.splits]).unique(dim=0)

    @cached_property
    def split_hash(self) -> str:
        """Identify the vocabulary, pair lists and labelled file names, in whatever order."""
        splits = [
            [split.pairs.tolist(), sorted(zip(split.images, split.labels.tolist(), strict=True))]
            for split in self.splits
        ]
        return hash_json([self.attrs, self.objs, splits])

    @cached_property
    def content_hash(self) -> str:
        """Identify the images themselves, in the order of the records."""
        return hash_json([split.content_hashes for split in self.splits])

    @cached_property
    def images_hash(self) -> str:
        """Identify the images and their labels, in whatever order."""
        return hash_json(
            [sorted(zip(s.content_hashes, s.labels.tolist(), strict=True)) for s in self.splits]
        )


@collection_paused()
def read_dataset(folder: Path, name: str | None = None) -> Dataset:
    """Read a dataset from its folder, or from one of its metadata files. No file is changed."""
    files = find_split_files(folder)
    records = labelled_records(files.metadata)
    lists = {split: pair_list(files.pair_lists, split) for split in SPLITS}
    pairs = _pairs_by_split(lists, records)
    listed = set().union(*pairs.values())
    attrs = tuple(sorted({attr for attr, _ in listed}))
    objs = tuple(sorted({obj for _, obj in listed}))
    check_vocabulary(len(attrs), len(objs), files.folder)
    attr_idx = {attr: i for i, attr in enumerate(attrs)}
    obj_idx = {obj: i for i, obj in enumerate(objs)}

    def indices(named: Iterable[Pair]) -> Tensor:
        return torch.tensor([(attr_idx[attr], obj_idx[obj]) for attr, obj in named])

    train, val, test = (
        Split(
            split,
            files.folder / "images",
            tuple(image_path(record.image, files.metadata) for record in own),
            indices(record.pair for record in own),
            indices(sorted(pairs[split])),
        )
        for split, own in _records_by_split(files.metadata, records, pairs).items()
    )
    skipped = tuple(r for r in records if r.pair not in listed and "NA" not in r.pair)
    return Dataset(
        name or files.folder.resolve().name,
        files.folder,
        attrs,
        objs,
        train,
        val,
        test,
        FlawCounts(skipped=len(skipped)),
        skipped,
        groups={image_path(r.image, files.metadata): r.group for r in records if r.group},
        absent_lists=tuple(path for path in lists.values() if not path.exists()),
    )


def _pairs_by_split(
    lists: Mapping[str, Path], records: Sequence[LabelledImage]
) -> dict[str, set[Pair]]:
    """A split that has no pair list takes the pairs of its records."""
    recorded, pairs = {record.pair for record in records}, {}
    for split, path in lists.items():
        if path.exists():
            pairs[split] = read_pair_list(path, recorded)
        else:
            pairs[split] = {r.pair for r in records if r.split == split and "NA" not in r.pair}
    return pairs


def _records_by_split(
    path: Path, records: Sequence[LabelledImage], pairs: Mapping[str, set[Pair]]
) -> dict[str, list[LabelledImage]]:
    """Return the records of listed pairs. A split is a record's `set`, and is never guessed."""
    listed = set().union(*pairs.values())
    by_split: dict[str, list[LabelledImage]] = {split: [] for split in SPLITS}
    for record in records:
        if record.pair not in listed:
            continue
        if record.split not in SPLITS:
            raise DataError(
                f"Record {record.number} of {path} has the set {record.split!r}. "
                "Give it a set of train, val, test or NA."
            )
        if record.split == "train" and record.pair not in pairs["train"]:
            raise DataError(
                f"{path} trains on {record.image}, whose pair {' '.join(record.pair)!r} is not in "
                "train_pairs.txt and would count as unseen. List the pair, or move the image."
            )
        by_split[record.split].append(record)
    for split in [split for split in SPLITS if not by_split[split]]:
        if unlisted := next((record for record in records if record.split == split), None):
            raise DataError(
                f"{path} has no {split} image of a listed pair. Check that the pair lists spell "
                f"attributes and objects as it does, such as {' '.join(unlisted.pair)!r}."
            )
        raise DataError(
            f"{path} has no record whose set is {split}. A benchmark needs train, val and test "
            f"images, as in {METADATA} of the public ones."
        )
    return by_split


def write_layout(folder: Path, records: Iterable[Mapping[str, str]]) -> None:
    """Write the pair lists and metadata for records of {image, attr, obj, set}.

    A record may also have a `group`, which related photos share and which must lie in one split.
    Each `image` is relative to `folder / "images"`, where the caller puts it. The metadata
    comes last, so a folder that has it is whole.
    """
    rows = [dict(record) for record in records]
    for split in SPLITS:
        pairs = {(row["attr"], row["obj"]) for row in rows if row["set"] == split}
        write_pair_list(pair_list(folder / PAIR_LISTS, split), pairs)
    torch.save(rows, saved := BytesIO())  # on a full disk, torch itself raises no OSError
    with atomic_path(folder / METADATA) as temporary:
        temporary.write_bytes(saved.getbuffer())

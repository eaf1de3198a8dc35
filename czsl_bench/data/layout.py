"""Reads and writes the field's standard layout.

DATASET/images/
DATASET/compositional-split-natural/{train,val,test}_pairs.txt
DATASET/metadata_compositional-split-natural.t7
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from czsl_bench.data.limits import check_vocabulary
from czsl_bench.data.metadata import image_path, load_records, text
from czsl_bench.errors import DataError
from czsl_bench.runtime.files import atomic_path, hash_file, hash_json, write_text

SPLITS = ("train", "val", "test")
PAIR_LISTS = "compositional-split-natural"
METADATA = f"metadata_{PAIR_LISTS}.t7"

Pair = tuple[str, str]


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
        return replace(self, images=images, labels=self.labels[list(rows)])

    def fraction(self, share: float) -> "Split":
        """Keep `share` of each pair's images: the nearest whole number, and at least one.

        A pair's images are ranked by a hash of their names, so the choice depends on neither a
        seed nor the order of the records, and a smaller share is part of a larger one.
        """
        if share == 1:
            return self
        rows_by_pair = defaultdict(list)
        for row, pair in enumerate(self.labels.tolist()):
            rows_by_pair[tuple(pair)].append(row)
        kept = []
        for rows in rows_by_pair.values():
            rows.sort(key=lambda row: hash_json(self.images[row], 64))
            kept += rows[: max(round(share * len(rows)), 1)]
        return self.select(sorted(kept))

    @cached_property
    def paths(self) -> list[Path]:
        return [self.folder / image for image in self.images]

    @cached_property
    def found_hashes(self) -> list[str | None]:
        """The hash of each image's file, or None where there is no file to read."""
        return [hash_if_found(path) for path in self.paths]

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


class FlawCounts(NamedTuple):
    """All are zero in a sound dataset."""

    leaked: int = 0  # validation and test images that are also training images
    unusable: int = 0  # images that were left out
    skipped: int = 0  # records that were left out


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

    @property
    def splits(self) -> tuple[Split, Split, Split]:
        return self.train, self.val, self.test

    def world_pairs(self, world: str) -> Tensor:
        """Return a world's whole list of pairs [P, 2], sorted."""
        if world == "open":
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


def hash_if_found(path: Path) -> str | None:
    """Hash a file. A folder, a device or a pipe is no file, and reading one might never end."""
    try:
        return hash_file(path) if path.is_file() else None
    except (OSError, ValueError):
        return None


def _pair_list(folder: Path, split: str) -> Path:
    return folder / PAIR_LISTS / f"{split}_pairs.txt"


def missing_parts(folder: Path) -> list[Path]:
    """Return what `folder` lacks of the standard layout."""
    parts = [folder / "images", folder / METADATA, *(_pair_list(folder, s) for s in SPLITS)]
    return [part for part in parts if not part.exists()]


def read_dataset(folder: Path, name: str | None = None) -> Dataset:
    """Read a folder in the standard layout. Its files are never changed."""
    if missing := missing_parts(folder):
        raise DataError(
            f"{missing[0]} is missing. A dataset folder holds images/, {METADATA} and "
            f"{PAIR_LISTS}/{{train,val,test}}_pairs.txt. Point to the folder that has them, or "
            "make one from your own photos with `czsl-bench data import`."
        )
    pairs = {split: _read_pairs(_pair_list(folder, split)) for split in SPLITS}
    listed = set().union(*pairs.values())
    attrs = tuple(sorted({attr for attr, _ in listed}))
    objs = tuple(sorted({obj for _, obj in listed}))
    check_vocabulary(len(attrs), len(objs), folder / PAIR_LISTS)
    attr_idx, obj_idx = ({name: i for i, name in enumerate(names)} for names in (attrs, objs))

    def indices(named: Iterable[Pair]) -> Tensor:
        return torch.tensor([(attr_idx[attr], obj_idx[obj]) for attr, obj in named])

    records = _records_by_split(folder / METADATA, listed, pairs["train"])
    splits = [
        Split(
            split,
            folder / "images",
            tuple(image for image, _ in records[split]),
            indices(pair for _, pair in records[split]),
            indices(sorted(pairs[split])),
        )
        for split in SPLITS
    ]
    return Dataset(name or folder.resolve().name, folder, attrs, objs, *splits)


def _read_pairs(path: Path) -> set[Pair]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise DataError(f"{path} can't be read: {error}. Save it as UTF-8 text.") from error
    pairs = set()
    for number, line in enumerate(lines, start=1):
        words = line.split()
        if len(words) == 2:
            pairs.add((words[0], words[1]))
        elif words:
            raise DataError(
                f"Line {number} of {path} is {line!r}, not `attr obj`. "
                "Join the words of one name with underscores."
            )
    if not pairs:
        raise DataError(f"{path} lists no pairs. Put one `attr obj` on each line.")
    return pairs


def _records_by_split(
    path: Path, listed: set[Pair], seen: set[Pair]
) -> dict[str, list[tuple[str, Pair]]]:
    """A record's split is its `set`, never a guess from its pair."""
    by_split: dict[str, list[tuple[str, Pair]]] = {split: [] for split in SPLITS}
    for number, record in enumerate(load_records(path), start=1):
        try:
            attr, split = text(record["attr"]), text(record["set"])
            if "NA" in (attr, split) or (pair := (attr, text(record["obj"]))) not in listed:
                continue
            image = image_path(text(record["image"]), path)
            by_split[split].append((image, pair))
        except (KeyError, TypeError, IndexError) as error:
            raise DataError(
                f"Record {number} of {path} is {record!r:.200}. Give it an image, attr and obj, "
                "and a set of train, val, test or NA."
            ) from error
        if split == "train" and pair not in seen:
            raise DataError(
                f"{path} trains on {image}, whose pair {' '.join(pair)!r} is not in "
                "train_pairs.txt and would count as unseen. List the pair, or move the image."
            )
    for split, records in by_split.items():
        if not records:
            raise DataError(
                f"{path} has no {split} image of a listed pair. "
                "Check that it spells attributes and objects as the pair lists do."
            )
    return by_split


def write_layout(folder: Path, records: Iterable[Mapping[str, str]]) -> None:
    """Write the pair lists and metadata for records of {image, attr, obj, set}.

    Each `image` is relative to `folder / "images"`, where the caller puts it. The metadata
    comes last, so a folder that has it is whole.
    """
    rows = [dict(record) for record in records]
    for split in SPLITS:
        lines = sorted({f"{row['attr']} {row['obj']}\n" for row in rows if row["set"] == split})
        write_text(_pair_list(folder, split), "".join(lines))
    torch.save(rows, saved := BytesIO())  # on a full disk, torch itself raises no OSError
    with atomic_path(folder / METADATA) as temporary:
        temporary.write_bytes(saved.getbuffer())

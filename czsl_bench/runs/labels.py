"""Keeps what a model is built from in its run's folder, so that it opens without the dataset."""

from pathlib import Path
from typing import NamedTuple, Self

import torch
from torch import Tensor

from czsl_bench.data.hashing import hash_pixels
from czsl_bench.data.layout import SPLITS, Dataset, Split
from czsl_bench.errors import DataError
from czsl_bench.runtime.tensor_files import load_tensors, save_tensors


class UsedImages(NamedTuple):
    """The `image_ids` of all that a model was trained and validated on, for a check of leaks."""

    train: Tensor
    val: Tensor

    @classmethod
    def of(cls, dataset: Dataset, earlier: Self | None = None) -> Self:
        """Return a dataset's, with those of the `earlier` model that this one started from."""
        train, val = (image_ids(dataset.name, split) for split in (dataset.train, dataset.val))
        if earlier is None:
            return cls(train, val)
        return cls(torch.cat([train, earlier.train]), torch.cat([val, earlier.val]))


def image_ids(dataset: str, split: Split) -> Tensor:
    """Return [N, 2]: 60 bits of the hash of each image's file, and of its pixels."""
    files = split.content_hashes
    pixels, _ = hash_pixels(split.paths, files, f"{dataset} {split.name}")
    hashes = [(file, pixel or file) for file, pixel in zip(files, pixels, strict=True)]
    return torch.tensor([[int(each[-15:], 16) for each in both] for both in hashes])


def save_labels(
    path: Path, dataset: Dataset, feasibility: Tensor | None, used: UsedImages, config_hash: str
) -> None:
    """Save the vocabulary, the pair lists, the training labels and the open world's feasibility."""
    tensors = {f"{split.name}_pairs": split.pairs.clone() for split in dataset.splits}
    tensors["train_labels"] = dataset.train.labels
    tensors |= {"train_image_ids": used.train, "val_image_ids": used.val}
    if feasibility is not None:
        tensors["feasibility"] = feasibility
    about = {"attrs": dataset.attrs, "objs": dataset.objs, "config_hash": config_hash}
    save_tensors(path, tensors, about)


def load_labels(path: Path, name: str, config_hash: str) -> tuple[Dataset, Tensor | None]:
    """Return what `save_labels` kept: a dataset whose images have no names, and feasibility."""
    mapped, about = load_tensors(path)
    if about["config_hash"] != config_hash:
        raise DataError(f"{path} belongs to another run. Restore the run's own, or delete it.")
    tensors = {key: value.clone() for key, value in mapped.items()}
    splits = []
    for split in SPLITS:
        labels = tensors.get(f"{split}_labels", torch.empty(0, 2, dtype=torch.long))
        splits.append(Split(split, Path(), ("",) * len(labels), labels, tensors[f"{split}_pairs"]))
    train, val, test = splits
    attrs, objs = tuple(about["attrs"]), tuple(about["objs"])
    return Dataset(name, path.parent, attrs, objs, train, val, test), tensors.get("feasibility")


def load_used_images(path: Path) -> UsedImages | None:
    """Return what `save_labels` kept of the images. Earlier releases kept nothing."""
    tensors = load_tensors(path)[0] if path.exists() else {}
    if "train_image_ids" not in tensors:
        return None
    return UsedImages(tensors["train_image_ids"].clone(), tensors["val_image_ids"].clone())

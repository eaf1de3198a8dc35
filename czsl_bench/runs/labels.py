"""Keeps what a model is built from in its run's folder, so that it opens without the dataset."""

from pathlib import Path

import torch
from torch import Tensor

from czsl_bench.data.layout import SPLITS, Dataset, Split
from czsl_bench.errors import DataError
from czsl_bench.runtime.tensor_files import load_tensors, save_tensors


def save_labels(path: Path, dataset: Dataset, feasibility: Tensor | None, config_hash: str) -> None:
    """Save the vocabulary, the pair lists, the training labels and the open world's feasibility."""
    tensors = {f"{split.name}_pairs": split.pairs.clone() for split in dataset.splits}
    tensors["train_labels"] = dataset.train.labels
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

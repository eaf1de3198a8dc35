"""Opens a finished run's folder, and finds its dataset again."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from czsl_bench.data.check import check_before_training
from czsl_bench.data.layout import Dataset
from czsl_bench.data.locate import load_dataset
from czsl_bench.errors import ConfigError, DataError
from czsl_bench.records import RECORD_FILE, Record, RunRecord, read_record
from czsl_bench.registry import Registry
from czsl_bench.runs.finding import find_run_folder
from czsl_bench.runs.folder import RunFolder
from czsl_bench.runs.labels import load_labels
from czsl_bench.runs.record import read_per_image


@dataclass(frozen=True)
class Places:
    """Where to look for a run's dataset, if it has moved, and for its plugins."""

    dataset: str | Path | None = None
    data_root: str | Path | None = None
    registry: Registry | None = None
    out: str | Path = "results"  # where a method's name is looked up


@dataclass(frozen=True)
class FinishedRun:
    folder: Path
    record: Record
    places: Places

    @classmethod
    def open(cls, run: str | Path, places: Places) -> Self:
        """Open a run's folder, its record, or a folder above it that holds no other run."""
        folder = find_run_folder(run)
        if read_record(folder / RECORD_FILE).external:
            raise ConfigError(
                f"{folder} was made from saved scores, and holds no model. Name a run of `run`."
            )
        return cls(folder, read_record(folder / RECORD_FILE, RunRecord), places)

    @property
    def files(self) -> RunFolder:
        return RunFolder(self.folder)

    @property
    def label(self) -> str:
        return f"{self.record.method}, seed {self.record.seed}"

    def world(self, wanted: str | None) -> str:
        """Return `wanted`, or else the closed world if the run has it."""
        worlds: list[str] = list(self.record.worlds)
        if wanted is not None and wanted not in worlds:
            raise ConfigError(
                f"{self.folder} has no {wanted} world. Choose {' or '.join(worlds)}, "
                "or repeat the run with --worlds closed,open."
            )
        world = wanted or min(worlds)
        if world == "open" and self.record.has_stale_open_world:
            raise ConfigError(self.stale_open_world_message)
        return world

    @property
    def stale_open_world_message(self) -> str:
        command = (
            "`score` command"
            if self.record.external
            else "`run` command, with the same eval.feasibility"
        )
        return (
            f"The open world of {self.folder} was scored when masked pairs could still win. "
            f"To score it again, with no training, repeat its {command}."
        )

    def bias(self, world: str) -> float:
        """The bias for unseen pairs that gave the best `exact` H on validation."""
        return self.record.selection.of(world).bias.exact

    def per_image(self, world: str) -> dict[str, np.ndarray]:
        """Return the test images' `breakpoints`, `seen` and `labels`, with `attrs` and `objs`."""
        found = read_per_image(self.files.images(world))
        if "attrs" not in found:
            found |= {"attrs": np.array(self.dataset.attrs), "objs": np.array(self.dataset.objs)}
        return found

    @cached_property
    def sources(self) -> dict[str, Any]:
        """Where the run's inputs were; without the file, they are looked for by name."""
        return self.files.sources()

    @cached_property
    def kept_labels(self) -> tuple[Dataset, Tensor | None] | None:
        """The run's labels and feasibility, from its own folder. Older runs did not keep them."""
        path = self.files.labels
        if not path.exists():
            return None
        return load_labels(path, self.record.dataset, self.record.config_hash)

    @property
    def vocabulary(self) -> Dataset:
        """A dataset with the run's names and pair lists, which may have no images."""
        return self.kept_labels[0] if self.kept_labels else self.dataset

    @cached_property
    def seen_grid(self) -> Tensor:
        """[A, O]: which pairs occur in training."""
        names = self.vocabulary
        seen = torch.zeros(len(names.attrs), len(names.objs), dtype=torch.bool)
        seen[names.train.pairs.unbind(dim=1)] = True
        return seen

    def named(self, pair: Tensor | np.ndarray) -> dict[str, Any]:
        """Return a pair of indices as its `attr`, its `obj` and whether it is `seen`."""
        attr_idx, obj_idx = pair.tolist()
        attr, obj = self.vocabulary.attrs[attr_idx], self.vocabulary.objs[obj_idx]
        return {"attr": attr, "obj": obj, "seen": bool(self.seen_grid[attr_idx, obj_idx])}

    @cached_property
    def dataset(self) -> Dataset:
        """The run's dataset. Its images are not read, unless the run left some out."""
        record, places, before = self.record, self.places, self.sources.get("dataset")
        registry = places.registry or Registry()
        unmoved = before and Path(before).exists() and not places.data_root
        source = places.dataset or (Path(str(before)) if unmoved else record.dataset)
        advice = "Give the folder that the run used with --datasets."
        try:
            dataset, card = load_dataset(source, places.data_root, registry)
            if dataset.split_hash != record.split_hash:
                dataset = check_before_training(dataset, card, registry, allow_flaws=True)
        except DataError as error:
            raise DataError(f"{self.folder} needs its dataset. {error} {advice}") from error
        if dataset.split_hash != record.split_hash:
            raise DataError(
                f"{dataset.folder} is not the split that {self.folder} ran on. {advice}"
            )
        return replace(dataset, name=record.dataset)


def require_same_images(first: FinishedRun, second: FinishedRun) -> None:
    one, other = first.record, second.record
    if (one.split_hash, one.content_hash) != (other.split_hash, other.content_hash):
        raise ConfigError(
            f"{first.folder} and {second.folder} were tested on different splits or images. "
            "Give runs of one dataset."
        )

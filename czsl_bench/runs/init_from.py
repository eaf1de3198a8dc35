"""The finished run that `train.init_from` names."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from czsl_bench.config import BackboneConfig, TrainConfig
from czsl_bench.data.check import flawed
from czsl_bench.data.layout import Dataset, Split, read_dataset
from czsl_bench.errors import ConfigError, DataError, some_of
from czsl_bench.method import Method
from czsl_bench.records import RECORD_FILE, Imported, Record, read_record
from czsl_bench.registry import name_key
from czsl_bench.runs.finding import find_records, only_run, without_superseded
from czsl_bench.runs.folder import RunFolder
from czsl_bench.runs.labels import UsedImages, image_ids, load_labels, load_used_images
from czsl_bench.runtime.files import hash_json, portable_name
from czsl_bench.task import Needs
from czsl_bench.training.build import make_task
from czsl_bench.training.checkpoints import State, load_checkpoint
from czsl_bench.training.named_rows import match_rows

log = logging.getLogger("czsl_bench")


@dataclass(frozen=True, eq=False)
class SourceRun:
    """A finished run, as the start of a run on `target`."""

    folder: RunFolder
    record: Record
    target: Dataset

    @classmethod
    def open(cls, init_from: str, target: Dataset) -> Self:
        """Open a run, or a folder that holds one apart from those that have started from it."""
        records = {path: read_record(path) for path in find_records(init_from)}
        names = {_run_name(record) for record in records.values()}
        roots = {path: each for path, each in records.items() if _started_from(each) not in names}
        path = only_run(init_from, without_superseded(roots, keep_first_scoring=True))
        return cls(RunFolder(path), records[path / RECORD_FILE], target)

    @cached_property
    def name(self) -> str:
        """Name the run by its own hash and seed, and by its checkpoints' content."""
        paths = {path for world in self.record.worlds for path in self._files(world)}
        content = hash_json(sorted(portable_name(str(path.absolute())) for path in paths))
        # Earlier releases loaded the rows of another vocabulary by position.
        own, target = self._labels, self.target
        by_name = "" if (own.attrs, own.objs) == (target.attrs, target.objs) else ", by name"
        return f"{_run_name(self.record)}@{content}{by_name}"

    @property
    def imported(self) -> Imported | None:
        return self.record.imported

    @property
    def knows_unseen_pairs(self) -> bool:
        return self.record.unseen_pairs_in_training

    def state(self, method: Method, train: TrainConfig) -> State:
        """Return the tensors that a newly built method starts from."""
        state: State = {}
        for path in self._files(method.task.world):
            state |= load_checkpoint(path)[0]
        task = make_task(self._labels, Needs())
        return match_rows(method, state, task, trains=train.epochs > 0)

    def _files(self, world: str | None) -> list[Path]:
        """Return the source's own starting point, if it had one, and then what it trained."""
        for own in (world, None, "closed", "open"):
            files = self.folder.model(own)
            if found := [path for path in (files.initial, files.checkpoint) if path.is_file()]:
                return found
        raise ConfigError(
            f"train.init_from: {self.folder.path} has no checkpoint. "
            "Name a run of a method that trains."
        )

    @cached_property
    def _labels(self) -> Dataset:
        """The source's vocabulary and pair lists."""
        if self.folder.labels.exists():
            return load_labels(self.folder.labels, self.record.dataset, self.record.config_hash)[0]
        if self.record.split_hash == self.target.split_hash:
            return self.target
        if self._dataset is None:
            raise DataError(
                f"train.init_from: {self.folder.path} does not hold its vocabulary, and its "
                "dataset has moved. Put that back, or repeat that run."
            )
        return self._dataset

    @cached_property
    def _dataset(self) -> Dataset | None:
        """The source's dataset, if it is the target or still lies where it did."""
        if self._is_own(self.target):
            return self.target
        with suppress(KeyError, DataError):
            dataset = read_dataset(Path(self.folder.sources()["dataset"]))
            return dataset if self._is_own(dataset) else None
        return None

    def _is_own(self, dataset: Dataset) -> bool:
        same_order = dataset.content_hash == self.record.content_hash
        return same_order or dataset.images_hash == self.record.images_hash

    def require_backbone(
        self, config: BackboneConfig, weights_hash: Callable[[], str], *, is_built_in: bool
    ) -> None:
        """Refuse other weights. A built-in backbone's name fixes them, so it need not be loaded."""
        record, name = self.record, portable_name(config.name)
        was_random = record.as_dict()["config"].get("backbone", {}).get("random_weights", False)
        is_named_alike = (record.backbone, was_random) == (name, config.random_weights)
        if is_named_alike and (is_built_in or record.backbone_hash is None):
            return
        if record.backbone_hash != weights_hash():
            raise ConfigError(
                f"train.init_from: {self.folder.path} was trained on other backbone weights than "
                f"those of {name}, so its checkpoint means nothing here. Give that run's backbone, "
                f"{record.backbone}."
            )

    @cached_property
    def used_images(self) -> UsedImages | None:
        """The images that the source, and any source of its own, had. None if that is unknown."""
        if kept := load_used_images(self.folder.labels):
            return kept
        # Earlier releases did not keep them, and marked a source that had another dataset.
        has_other = any("(split " in phrase for phrase in self.record.side_information)
        return None if has_other or not self._dataset else UsedImages.of(self._dataset)

    def checked_target(self, allow_flaws: bool) -> Dataset:
        """Return the target with the leaks that the source adds, or refuse them."""
        target, remedy = self.target, "Start from a run that has not had them"
        if self.used_images is None:
            leaks = []
            message = (
                f"train.init_from: the images of {self.folder.path} can't be checked for leaks, "
                "since it does not list them and its dataset is not at hand."
            )
            remedy = "Put that dataset back, or repeat that run with --force"
        else:
            used, own = self.used_images, UsedImages.of(target)
            leaks = self._leaks(target.val, used.train, own.train)
            leaks += self._leaks(target.test, torch.cat(used), torch.cat(own))
            if not leaks:
                return target
            message = (
                f"train.init_from: {self.folder.path} was trained or validated on images that "
                f"leak into validation or test here ({len(leaks):,}): {some_of(leaks)}."
            )
        if not allow_flaws:
            raise flawed([message], remedy)
        log.warning("%s", message)
        return replace(target, flaws=target.flaws._replace(leaked=target.flaws.leaked + len(leaks)))

    def _leaks(self, split: Split, used: Tensor, counted: Tensor) -> list[str]:
        """Name a split's images among `used`. Those among `counted` are the dataset's own leaks."""
        ids = image_ids(self.target.name, split)
        is_leak = torch.isin(ids, used).any(dim=1) & ~torch.isin(ids, counted).any(dim=1)
        return [str(split.paths[row]) for row in is_leak.nonzero()[:, 0].tolist()]

    def side_information(self, train_images: int) -> list[str]:
        """Return what the source knew that a run on so many of the target's images would not."""
        record, known = self.record, list(self.record.side_information)
        if record.split_hash != self.target.split_hash:
            known.append(f"weights trained on {record.dataset} (split {record.split_hash})")
            target, source = self.target, self._labels
            unseen = _named(target, target.test.pairs) - _named(target, target.train.pairs)
            if count := len(_named(source, source.train.pairs) & unseen):
                known.append(f"weights trained on {count} of the unseen test pairs")
        elif (own := record.train_images or len(self.target.train)) > train_images:
            share = 100 * own / len(self.target.train)
            known.append(f"weights trained on {share:.3g}% of the training images")
        return known


def _run_name(record: Record) -> str:
    return f"{record.method}/{record.config_hash}-seed{record.seed}"


def _started_from(record: Record) -> str:
    return str(getattr(record.config.train, "init_from", None)).rpartition("@")[0]


def _named(dataset: Dataset, pairs: Tensor) -> set[tuple[str, str]]:
    names = ((dataset.attrs[attr], dataset.objs[obj]) for attr, obj in pairs.tolist())
    return {(name_key(attr), name_key(obj)) for attr, obj in names}

"""Rebuilds a finished run's model, exactly as it was tested."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only

from czsl_bench.added_settings import added_defaults
from czsl_bench.analysis.finished import FinishedRun
from czsl_bench.backbones.checkpoint import configs_beside
from czsl_bench.backbones.loading import load_backbone
from czsl_bench.backbones.towers import Backbone
from czsl_bench.config import (
    EXECUTION_KEYS,
    Config,
    Overrides,
    as_dotted,
    flatten,
    merge,
    parse_overrides,
    require_choice,
)
from czsl_bench.data.layout import SPLITS, Split
from czsl_bench.data.photos import find_photos
from czsl_bench.errors import ConfigError, DataError, ScoreError, WeightsError
from czsl_bench.loading.inputs import Inputs
from czsl_bench.registry import Entry, Registry
from czsl_bench.runs.code.edits import as_declared
from czsl_bench.runs.code.hashing import read_code
from czsl_bench.runs.feasibility import load_source
from czsl_bench.runs.identity import portable_config
from czsl_bench.runtime.hardware import Compute, choose_compute
from czsl_bench.training.build import method_class
from czsl_bench.training.checkpoints import load_checkpoint, restore_state
from czsl_bench.training.fitting import fits
from czsl_bench.training.model import Model
from czsl_bench.training.scorer import Setting

log = logging.getLogger("czsl_bench")

Photos = str | Path | Iterable[str | Path]


class TrainedModel:
    """A run's model in one world, with all that validation chose for it."""

    def __init__(self, run: FinishedRun, world: str, overrides: Overrides = ()) -> None:
        self.run, self.dataset, record = run, run.vocabulary, run.record
        registry = run.places.registry or Registry()
        entry = _method_entry(run, registry)
        config, compute = _recorded_config(run, entry, world, parse_overrides(overrides))
        backbone = _recorded_backbone(run, config, compute, registry)
        if run.kept_labels:
            config.train.fraction = 1  # the kept labels are that share already
        own_world = world if method_class(entry).needs(config.method).per_world else None
        initial_state = None
        if config.train.init_from:
            initial_state, _ = load_checkpoint(run.files.model(own_world).initial)
        self._model = Model(
            entry,
            config,
            self.dataset,
            backbone,
            seed=record.seed,
            world=world,
            feasibility=_feasibility(run, config, backbone) if world == "open" else None,
            start=None if initial_state is None else lambda method: initial_state,
        )
        self.method = self._model.method
        if record.trained_parameters or fits(self._model):
            self._restore(own_world)
        self.scorer = self._model.scorer(transductive=record.transductive)
        self.setting = Setting(world, record.selection.of(world).inference)

        out = run.folder.absolute().parent.parent.parent.parent
        code = read_code(
            type(self.method), [entry, registry.get("backbones", config.backbone.name)], out
        )
        if record.code != as_declared(out, record.method, code).hash:
            log.warning(
                "The code has changed since %s was trained, so scores may too. If its folder has "
                "`code/`, that holds the earlier files.",
                run.label,
            )

        self.pairs = self.dataset.world_pairs(world)
        self.seen = run.seen_grid[self.pairs.unbind(dim=1)]  # [P]

    def _restore(self, world: str | None) -> None:
        record = self.run.record
        owner = {"method": record.method, "seed": record.seed, "world": world}
        if training_hash := record.training_hash or self.run.sources.get("training_hash"):
            owner["training_hash"] = training_hash
        state, _ = load_checkpoint(self.run.files.model(world).checkpoint, owner)
        restore_state(self.method, state)

    def candidates(self, split: Split) -> Tensor:
        """Return which pairs [P] compete for a split's images, as in `exact` evaluation."""
        if self.setting.world == "closed":
            if split.name == "train" or not len(split.pairs):
                return torch.ones_like(self.seen)
            listed = self.run.seen_grid.clone()
            listed[split.pairs.unbind(dim=1)] = True
            return listed[self.pairs.unbind(dim=1)]
        feasibility, recorded = self._model.feasibility, self.run.record.feasibility
        if feasibility is None or not (recorded and recorded.thresholds):
            return torch.ones_like(self.seen)
        threshold = torch.tensor(recorded.thresholds["exact"], dtype=torch.float32)
        return self.seen | (feasibility.float().flatten().cpu() >= threshold)

    def inputs(self, split: Split) -> Inputs:
        """Return a split's images. Only the dataset's own go through the cache."""
        is_own = split.name in SPLITS and any(split is own for own in self.run.dataset.splits)
        return self._model.inputs(split, cache=is_own)

    def encodings(self, inputs: Inputs) -> Iterator[tuple[list[int], Any]]:
        """Yield some rows of a split at a time, with what `encode` returns for them."""
        with self.scorer.from_trained_state():
            yield from self.scorer.encodings(inputs)

    def scores(self, split: Split) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each image's row, and its scores [P] with validation's bias on the unseen pairs."""
        biases = np.where(self.seen.numpy(), 0.0, self.run.bias(self.setting.world))
        for rows, scores in self.scorer.scores(self.inputs(split), self.setting):
            if not scores.isfinite().all():
                raise ScoreError("The model's scores are not finite. Try precision=float32.")
            for row, own in zip(rows, scores.cpu().numpy(), strict=True):
                yield row, own + biases


def in_order(batches: Iterable[tuple[list[int], Any]]) -> Any:
    """Join the batches' tensors on the CPU. A transductive method gets its rows shuffled."""
    rows, values = [], []
    for own_rows, value in batches:
        rows += own_rows
        values.append(tree_map_only(Tensor, Tensor.cpu, value))
    order = torch.tensor(rows).argsort()

    def joined(*parts: Any) -> Any:
        return torch.cat(parts)[order] if isinstance(parts[0], Tensor) else parts[0]

    return tree_map(joined, *values)


def choose_images(run: FinishedRun, photos: Photos, split: str | None) -> Split:
    """Return one of the run's splits, or else some photos as a split without labels or pairs."""
    given = [photos] if isinstance(photos, str | Path) else list(photos)
    if bool(given) == (split is not None):
        raise ConfigError("Give either some photos, or a split with --split val or --split test.")
    if given:
        names = tuple(map(str, find_photos(given)))
        nothing = torch.empty(0, 2, dtype=torch.long)
        return Split("photos", Path(), names, nothing, nothing)
    require_choice("split", split, SPLITS)
    same_in_any_order = run.dataset.images_hash == run.record.images_hash
    if not same_in_any_order and run.dataset.content_hash != run.record.content_hash:
        raise DataError(
            f"The images in {run.dataset.folder} have changed since the run. "
            "Give the folder that it used with --datasets."
        )
    return run.dataset.splits[SPLITS.index(str(split))]


def _method_entry(run: FinishedRun, registry: Registry) -> Entry:
    """Return the run's method, or say where it came from."""
    record = run.record
    if registry.has("methods", record.method) or registry.failures:  # `get` names a broken plugin
        return registry.get("methods", record.method)
    if package := record.method_package:
        version = record.versions.get(package)
        advice = f"Install the package {package}, of which that run had version {version}."
    else:
        advice = "It was given as a class, so call czsl_bench.load with method=THE_CLASS."
    copy = f" {run.files.code} holds its source." if run.files.code.is_dir() else ""
    raise ConfigError(f"The method {record.method!r} of {run.folder} is unknown. {advice}{copy}")


def _recorded_backbone(
    run: FinishedRun, config: Config, compute: Compute, registry: Registry
) -> Backbone:
    record = run.record
    # Records from before `started` say nothing of these configs.
    if record.started and record.backbone_config_hash != configs_beside(config.backbone.name):
        raise WeightsError(
            f"The configs beside the file of {config.backbone.name} are not those that "
            f"{run.folder} ran with, and they decide its preprocessing. Restore them, or repeat "
            "the run."
        )
    backbone = load_backbone(config.backbone, compute, registry)
    if record.backbone_hash not in (None, backbone.weights_hash):
        raise WeightsError(
            f"The weights of {record.backbone} are not those that {run.folder} ran on. "
            "Restore them, or repeat the run."
        )
    return backbone


def _feasibility(run: FinishedRun, config: Config, backbone: Backbone) -> Tensor | None:
    if run.kept_labels:
        return run.kept_labels[1]
    feasibility, source = load_source(config.eval.feasibility, run.dataset, backbone)
    recorded = run.record.feasibility and run.record.feasibility.name
    if source["name"] != recorded:
        raise DataError(
            f"The run's feasibility came from {recorded}, and here it would come from "
            f"{source['name']}. Restore that file."
        )
    return feasibility


def _recorded_config(
    run: FinishedRun, entry: Entry, world: str, overrides: dict[str, Any]
) -> tuple[Config, Compute]:
    """The record's settings hold, whatever the recipe says today."""
    cls, free = method_class(entry), set(EXECUTION_KEYS)
    if run.record.transductive:
        free.remove("eval.batch_size")
    stored = run.record.as_dict()["config"]
    recorded = {key: value for key, value in flatten(stored) if key not in free}
    files = {key: path for key, path in run.sources.get("files", {}).items() if key in recorded}
    layers = [(f"the record in {run.folder}", recorded | files), ("the overrides", overrides)]
    config = merge(cls.Config, layers)
    compute = choose_compute(config.device, config.precision, config.memory_gb)

    free.add("precision")
    if world == "closed" or (run.kept_labels and "eval.feasibility" not in overrides):
        free.add("eval.feasibility")
    settings = dict(flatten(portable_config(config, compute.precision, config.train.init_from)))
    expected = added_defaults(config.method) | recorded
    as_given = as_dotted(config)  # a plain word, if a file of that name has appeared since
    for key, value in settings.items():
        if key not in free and expected.get(key, value) not in (value, as_given.get(key)):
            raise ConfigError(
                f"The run had {key}={expected[key]}, and here it would be {value}. An override can "
                f"set precision, how work is done (such as device), or a moved file: {key}=PATH."
            )
    return config, compute

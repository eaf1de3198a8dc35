"""Rebuilds a finished run's model, exactly as it was tested."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from czsl_bench.analysis.finished import FinishedRun
from czsl_bench.backbones.loading import load_backbone
from czsl_bench.config import (
    EXECUTION_KEYS,
    Overrides,
    flatten,
    merge,
    parse_overrides,
    require_choice,
)
from czsl_bench.data.layout import SPLITS, Split
from czsl_bench.data.photos import find_photos
from czsl_bench.errors import ConfigError, DataError, ScoreError, WeightsError
from czsl_bench.recipes import Recipe
from czsl_bench.registry import Registry
from czsl_bench.runs.feasibility import load_source
from czsl_bench.runs.folder import checkpoint_name
from czsl_bench.runs.plan import RunPlan
from czsl_bench.runtime.hardware import choose_compute
from czsl_bench.runtime.tensor_files import DamagedFile
from czsl_bench.training.build import method_class
from czsl_bench.training.checkpoints import load_checkpoint, restore_state
from czsl_bench.training.model import Model
from czsl_bench.training.scoring import Setting

log = logging.getLogger("czsl_bench")

Photos = str | Path | Iterable[str | Path]


class TrainedModel:
    """A run's model in one world, with all that validation chose for it."""

    def __init__(self, run: FinishedRun, world: str, overrides: Overrides = ()) -> None:
        self.run, self.dataset, record = run, run.dataset, run.record
        registry = run.places.registry or Registry()
        plan = _plan(run, world, parse_overrides(overrides), registry)
        backbone = load_backbone(plan.config.backbone, plan.compute, registry)
        source = plan.config.eval.feasibility if world == "open" else "none"
        feasibility, self._feasibility_source = load_source(source, self.dataset, backbone)
        self._model = Model(
            plan.method,
            plan.config,
            self.dataset,
            backbone,
            seed=plan.seed,
            world=world,
            feasibility=feasibility,
        )
        self.method, self.scorer = self._model.method, self._model.scorer()
        self.setting = Setting(world, record["selection"][world]["inference"])
        if record["trained_parameters"]:
            self._restore(run.folder / checkpoint_name(self._model.own_world))
        if record["code_hash"] != plan.code_hash:
            log.warning("The code has changed since %s was trained, so scores may too.", run.label)

        self.pairs = self.dataset.world_pairs(world)
        seen = torch.zeros(len(self.dataset.attrs), len(self.dataset.objs), dtype=torch.bool)
        seen[self.dataset.train.pairs.unbind(dim=1)] = True
        self.seen_grid, self.seen = seen, seen[self.pairs.unbind(dim=1)]  # [A, O] and [P]

    def _restore(self, path: Path) -> None:
        try:
            restore_state(self.method, load_checkpoint(path)[0])
        except (DamagedFile, OSError) as error:
            raise WeightsError(
                f"{path} is missing or damaged. Restore it, or repeat the run with --force."
            ) from error

    def candidates(self, split: Split) -> Tensor:
        """Return which pairs [P] compete for a split's images, as in `exact` evaluation."""
        if self.setting.world == "closed":
            if split.name == "train" or not len(split.pairs):
                return torch.ones_like(self.seen)
            listed = self.seen_grid.clone()
            listed[split.pairs.unbind(dim=1)] = True
            return listed[self.pairs.unbind(dim=1)]
        feasibility, recorded = self._model.feasibility, self.run.record["feasibility"]
        if feasibility is None:
            return torch.ones_like(self.seen)
        if self._feasibility_source["name"] != recorded["name"]:
            raise DataError(
                f"The run's feasibility came from {recorded['name']}, and here it would come from "
                f"{self._feasibility_source['name']}. Restore that file."
            )
        threshold = torch.tensor(recorded["thresholds"]["exact"], dtype=torch.float32)
        return self.seen | (feasibility.float().flatten().cpu() >= threshold)

    def encodings(self, split: Split) -> Iterator[tuple[range, Any]]:
        """Encode a split in batches. Only the dataset's own splits go through the cache."""
        is_own = any(split is own for own in self.dataset.splits)
        return self.scorer.encodings(self._model.inputs(split, cache=is_own))

    def scores(self, split: Split) -> Iterator[np.ndarray]:
        """Yield each image's scores [P] in float64, with validation's bias on the unseen pairs."""
        biases = np.where(self.seen.numpy(), 0.0, self.run.bias(self.setting.world))
        for rows, encoded in self.encodings(split):
            blocks = self.scorer.blocks(encoded, len(rows), self.setting)
            scores = torch.cat([block.cpu() for block in blocks], dim=1)
            if not scores.isfinite().all():
                raise ScoreError("The model's scores are not finite. Try precision=float32.")
            yield from (row + biases for row in scores.numpy())

    def name(self, pair: Tensor) -> dict[str, Any]:
        attr_idx, obj_idx = pair.tolist()
        attr, obj = self.dataset.attrs[attr_idx], self.dataset.objs[obj_idx]
        return {"attr": attr, "obj": obj, "seen": bool(self.seen_grid[attr_idx, obj_idx])}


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
    if run.dataset.content_hash != run.record["content_hash"]:
        raise DataError(
            f"The images in {run.dataset.folder} have changed since the run. "
            "Give the folder that it used with --datasets."
        )
    return run.dataset.splits[SPLITS.index(str(split))]


def _plan(run: FinishedRun, world: str, overrides: dict[str, Any], registry: Registry) -> RunPlan:
    """The record's settings hold, whatever the recipe says today."""
    record = run.record
    entry = registry.get("methods", record["method"])
    cls = method_class(entry)
    recorded = {key: value for key, value in flatten(record["config"]) if key not in EXECUTION_KEYS}
    files = {key: path for key, path in run.sources.get("files", {}).items() if key in recorded}
    layers = [(f"the record in {run.folder}", recorded | files), ("the overrides", overrides)]
    config = merge(cls.Config, layers)
    compute = choose_compute(config.device, config.precision, config.memory_gb)
    plan = RunPlan(
        entry,
        cls,
        run.dataset,
        [],
        Recipe(config, record["recipe"]["name"], {}),
        compute,
        record["seed"],
        (world,),
        run.folder,
        run.dataset.folder,
        overrides,
    )
    free = EXECUTION_KEYS | {"precision"} | ({"eval.feasibility"} if world == "closed" else set())
    for key, value in flatten(plan.portable_config):
        if key not in free and recorded.get(key, value) != value:
            raise ConfigError(
                f"The run had {key}={recorded[key]}, and here it would be {value}. An override can "
                f"set precision, how work is done (such as device), or a moved file: {key}=PATH."
            )
    return plan

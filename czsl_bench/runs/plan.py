"""Turns a request into fully resolved runs, so that a mistake shows before any training."""

import logging
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any

from torch.utils._pytree import tree_map

from czsl_bench.config import (
    WORLDS,
    Config,
    Overrides,
    listed,
    own_settings,
    with_backbone,
)
from czsl_bench.data.check import check_before_training, is_standard_split
from czsl_bench.data.layout import Dataset
from czsl_bench.data.locate import load_dataset
from czsl_bench.errors import ConfigError, require_extra
from czsl_bench.identity import identifying_settings
from czsl_bench.method import Method
from czsl_bench.recipes import Recipe, resolve_recipe
from czsl_bench.registry import Entry, Registry
from czsl_bench.runs.code import code_hash
from czsl_bench.runs.feasibility import feasibility_file
from czsl_bench.runtime.files import hash_json, portable_name, user_path
from czsl_bench.runtime.hardware import Compute, choose_compute
from czsl_bench.task import Needs
from czsl_bench.training.build import method_class

log = logging.getLogger("czsl_bench")

_AFTER_TRAINING = {"eval.feasibility", "eval.threshold"}


@dataclass(frozen=True, eq=False)
class RunPlan:
    """One method on one dataset with one seed."""

    method: Entry
    method_class: type[Method]
    dataset: Dataset
    plugins: Sequence[Entry]  # all that the run draws on
    recipe: Recipe
    compute: Compute
    seed: int
    worlds: tuple[str, ...]
    out: Path
    dataset_source: str | Path  # the name or folder that the user gave
    overrides: Mapping[str, Any]
    variant: str = ""  # its name in a study
    standard_split: bool | None = None  # None: the dataset has no card

    @property
    def config(self) -> Config:
        return self.recipe.config

    @property
    def needs(self) -> Needs:
        return self.method_class.needs(self.config.method)

    @property
    def label(self) -> str:
        variant = f" ({self.variant})" if self.variant else ""
        return f"{self.method.spec.name}{variant} on {self.dataset.name}, seed {self.seed}"

    @cached_property
    def portable_config(self) -> dict[str, Any]:
        """The config with its precision resolved, and its files named by content."""
        config = {**asdict(self.config), "precision": self.compute.precision}
        return tree_map(_portable, config)

    def _hash_without(self, ignored: set[str]) -> str:
        settings = identifying_settings(self.portable_config, self.config.method)
        settings = {key: value for key, value in settings.items() if key not in ignored}
        return hash_json([settings, self.dataset.split_hash, self.dataset.content_hash])

    @cached_property
    def config_hash(self) -> str:
        """Shared by the seeds of one experiment."""
        return self._hash_without(set())

    @cached_property
    def training_hash(self) -> str:
        """Shared by experiments that train alike and differ only in evaluation."""
        return self._hash_without(set() if self.needs.per_world else _AFTER_TRAINING)

    @cached_property
    def code_hash(self) -> str:
        return code_hash(self.method_class)

    @cached_property
    def folder(self) -> Path:
        names = (self.dataset.name, self.portable_config["backbone"]["name"], self.method.spec.name)
        safe = (re.sub(r"[^\w.+@-]", "_", name) for name in names)
        return self.out.joinpath(*safe, f"{self.config_hash}-seed{self.seed}")


def _this_machine(config: Config) -> Compute:
    return choose_compute(config.device, config.precision, config.memory_gb)


@dataclass
class Planner:
    """Plans runs into one results folder. It reads and checks each dataset once."""

    registry: Registry
    data_root: str | Path | None
    out: str | Path
    allow_flaws: bool = False
    hardware: Callable[[Config], Compute] = _this_machine
    _loaded: dict[str | Path, tuple[Dataset, Entry | None]] = field(default_factory=dict)

    def plan(
        self,
        methods: str | Iterable[str],
        datasets: str | Path | Iterable[str | Path],
        backbone: str | None,
        seeds: int | str | Iterable[int],
        worlds: str | Iterable[str],
        overrides: Overrides,
    ) -> list[RunPlan]:
        """Return the runs by method, then dataset, then seed."""
        registry = self.registry
        entries = [registry.get("methods", name) for name in listed("methods", methods)]
        classes = [method_class(entry) for entry in entries]
        seed_list, world_list = _seeds(seeds), _worlds(worlds)
        settings = with_backbone(overrides, backbone)
        loaded = self._datasets(datasets)

        plans = {}
        for entry, cls in zip(entries, classes, strict=True):
            own = own_settings(settings, cls.Config, [each.Config for each in classes])
            for key in sorted(settings.keys() - own.keys()):
                log.info("%s has no %s, and runs without it.", entry.spec.name, key)
            for source, (dataset, card) in loaded.items():
                spec = card.spec if card else None
                standard_split = is_standard_split(dataset, card, registry)
                recipe = resolve_recipe(registry, entry, cls.Config, spec, own)
                config = recipe.config
                if "open" in world_list or config.eval.feasibility != "glove":
                    feasibility_file(config.eval.feasibility, dataset)
                for name in config.tracker_names:
                    require_extra(name, name, f"trackers={name}")
                plugins = [
                    entry,
                    registry.get("backbones", config.backbone.name),
                    *filter(None, [card]),
                ]
                for seed in seed_list:
                    plan = RunPlan(
                        entry,
                        cls,
                        dataset,
                        plugins,
                        recipe,
                        self.hardware(config),
                        seed,
                        world_list,
                        user_path(self.out),
                        source,
                        own,
                        standard_split=standard_split,
                    )
                    plans[plan.folder] = plan
        return list(plans.values())

    def _datasets(self, given: Any) -> dict[str | Path, tuple[Dataset, Entry | None]]:
        is_folder = isinstance(given, str) and Path(given).is_dir()  # its name may hold a comma
        names: list[Any] = [given] if is_folder else listed("datasets", given)
        new = {
            name: load_dataset(name, self.data_root, self.registry)
            for name in names
            if name not in self._loaded
        }
        for name, (dataset, card) in new.items():
            checked = check_before_training(dataset, card, self.registry, self.allow_flaws)
            self._loaded[name] = checked, card
        return {name: self._loaded[name] for name in names}


def _portable(value: Any) -> Any:
    """Return a setting's value as JSON can hold it."""
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, str | Path):
        return portable_name(str(value))
    if isinstance(value, bytes) or (isinstance(value, float) and not math.isfinite(value)):
        return repr(value)
    return value


def _seeds(given: Any) -> list[int]:
    items = listed("seeds", given)
    if not all(re.fullmatch(r"[0-9]+", str(item)) for item in items):
        raise ConfigError(f"Can't read the seeds {given!r}. Give whole numbers from 0, as 0,1,2.")
    return [int(item) for item in items]


def _worlds(given: Any) -> tuple[str, ...]:
    items = listed("worlds", given)
    if unknown := [item for item in items if item not in WORLDS]:
        raise ConfigError(f"Unknown world {unknown[0]!r}. Choose closed, open or closed,open.")
    return tuple(world for world in WORLDS if world in items)

"""Turns a request into fully resolved runs, so that a mistake shows before any training."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from czsl_bench.added_settings import identifying_settings
from czsl_bench.backbones.loading import load_backbone
from czsl_bench.config import (
    Config,
    Overrides,
    listed,
    own_settings,
    parse_seeds,
    parse_worlds,
    with_backbone,
)
from czsl_bench.data.check import check_before_training, is_standard_split
from czsl_bench.data.layout import Dataset
from czsl_bench.data.limits import check_open_world
from czsl_bench.data.locate import load_dataset
from czsl_bench.errors import DataError, require_extra
from czsl_bench.method import Method
from czsl_bench.recipes import Recipe, resolve_recipe
from czsl_bench.records import PROTOCOL, RECORD_FILE, read_record
from czsl_bench.registry import Entry, Registry
from czsl_bench.runs.code import code_hash
from czsl_bench.runs.feasibility import feasibility_file
from czsl_bench.runs.files import run_folder
from czsl_bench.runs.sources import portable_config
from czsl_bench.runs.suitability import require_suitable
from czsl_bench.runtime.files import hash_json, user_path
from czsl_bench.runtime.hardware import Compute, choose_compute
from czsl_bench.task import Needs
from czsl_bench.training.build import method_class
from czsl_bench.training.schedule import Schedule

log = logging.getLogger("czsl_bench")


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
    code_hash: str
    asked_recipe: str | None = None  # what --recipe said
    variant: str = ""  # its name in a study
    standard_split: bool | None = None  # None: the dataset has no card
    backbone_hash: str | None = None  # of a plugin backbone's weights, which its name does not fix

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
    def schedule(self) -> Schedule:
        train = self.config.train
        return Schedule(train, len(self.dataset.train.fraction(train.fraction)))

    @property
    def method_version(self) -> int:
        version = self.method_class.version
        return version if isinstance(version, int) else 1  # a plugin's own use of the name

    @cached_property
    def portable_config(self) -> dict[str, Any]:
        """The config with its precision resolved, and its files named by content."""
        return portable_config(self.config, self.compute.precision)

    def _hash_without(self, ignored: set[str]) -> str:
        settings = identifying_settings(self.portable_config, self.config.method)
        if self.needs.transductive:
            settings["eval.batch_size"] = self.config.eval.batch_size
        if self.backbone_hash:
            settings["backbone.weights"] = self.backbone_hash
        versions = {"protocol": PROTOCOL, "version": self.method_version}
        settings |= {key: number for key, number in versions.items() if number != 1}
        settings = {key: value for key, value in settings.items() if key not in ignored}
        return hash_json([settings, self.dataset.split_hash, self.dataset.content_hash])

    @property
    def _evaluation_keys(self) -> set[str]:
        """The keys that have no say in training, or in which epoch is selected."""
        masks = set() if self.needs.per_world else {"eval.feasibility", "eval.threshold"}
        return masks | {"eval.order"}

    @cached_property
    def config_hash(self) -> str:
        """Shared by the seeds of one experiment."""
        return self._hash_without(set())

    @cached_property
    def training_hash(self) -> str:
        """Shared by experiments that train alike and differ only in evaluation."""
        selects_no_epoch = self.needs.transductive and self.schedule.validates_once
        return self._hash_without(
            self._evaluation_keys | ({"eval.batch_size"} if selects_no_epoch else set())
        )

    @cached_property
    def hash_without_epochs(self) -> str:
        """Shared by trainings that differ only in `train.epochs`."""
        return self._hash_without(self._evaluation_keys | {"train.epochs"})

    @cached_property
    def folder(self) -> Path:
        backbone, method = self.portable_config["backbone"]["name"], self.method.spec.name
        return run_folder(
            self.out, self.dataset.name, backbone, method, self.config_hash, self.seed
        )


def this_machine(config: Config) -> Compute:
    return choose_compute(config.device, config.precision, config.memory_gb)


@dataclass
class Planner:
    """Plans runs into one results folder. It reads and checks each dataset once."""

    registry: Registry
    data_root: str | Path | None
    out: str | Path
    allow_flaws: bool = False
    hardware: Callable[[Config], Compute] = this_machine
    _loaded: dict[str | Path, tuple[Dataset, Entry | None]] = field(default_factory=dict)
    _backbone_hashes: dict[str, str] = field(default_factory=dict)
    # Kept for the whole command, which runs the code that it imported even if a file is edited.
    _code_hashes: dict[tuple[str, ...], str] = field(default_factory=dict)

    def plan(
        self,
        methods: str | Iterable[str],
        datasets: str | Path | Iterable[str | Path],
        backbone: str | None,
        seeds: int | str | Iterable[int],
        worlds: str | Iterable[str],
        overrides: Overrides,
        recipe: str | None = None,
    ) -> list[RunPlan]:
        """Return the runs by method, then dataset, then seed."""
        registry = self.registry
        entries = [registry.get("methods", name) for name in listed("methods", methods)]
        classes = [method_class(entry) for entry in entries]
        seed_list, world_list = parse_seeds(seeds), parse_worlds(worlds)
        settings = with_backbone(overrides, backbone)
        loaded = self._datasets(datasets)

        if "open" in world_list:
            for dataset, _ in loaded.values():
                check_open_world(len(dataset.attrs), len(dataset.objs), dataset.name)

        plans = {}
        for entry, cls in zip(entries, classes, strict=True):
            own = own_settings(settings, cls.Config, [each.Config for each in classes])
            for key in sorted(settings.keys() - own.keys()):
                log.info("%s has no %s, and runs without it.", entry.spec.name, key)
            for source, (dataset, card) in loaded.items():
                spec = card.spec if card else None
                resolved = resolve_recipe(registry, entry, cls.Config, spec, own, recipe)
                config = resolved.config
                require_suitable(entry.spec.name, cls, config, registry)
                if "open" in world_list or config.eval.feasibility != "glove":
                    feasibility_file(config.eval.feasibility, dataset)
                for name in config.tracker_names:
                    require_extra(name, name, f"trackers={name}")
                backbone_entry = registry.get("backbones", config.backbone.name)
                plugins = [entry, backbone_entry, *filter(None, [card])]
                first = RunPlan(
                    method=entry,
                    method_class=cls,
                    dataset=dataset,
                    plugins=plugins,
                    recipe=resolved,
                    asked_recipe=recipe,
                    compute=self.hardware(config),
                    seed=seed_list[0],
                    worlds=world_list,
                    out=user_path(self.out),
                    dataset_source=source,
                    overrides=own,
                    code_hash=self._code_hash(cls, plugins),
                    standard_split=is_standard_split(dataset, card, registry),
                )
                if not backbone_entry.is_built_in:
                    first = self._with_backbone_hash(first)
                for seed in seed_list:
                    plan = replace(first, seed=seed)
                    plans[plan.folder] = plan
        return list(plans.values())

    def _code_hash(self, cls: type[Method], plugins: Sequence[Entry]) -> str:
        key = tuple(entry.spec.name for entry in plugins)
        if key not in self._code_hashes:
            self._code_hashes[key] = code_hash(cls, plugins)
        return self._code_hashes[key]

    def _with_backbone_hash(self, plan: RunPlan) -> RunPlan:
        """Put a plugin backbone's weights into the hash, unless that would orphan earlier runs."""
        config = plan.config.backbone
        if repr(config) not in self._backbone_hashes:
            backbone = load_backbone(config, registry=self.registry)
            self._backbone_hashes[repr(config)] = backbone.weights_hash
        weights = self._backbone_hashes[repr(config)]

        earlier = list(plan.folder.parent.glob(f"{plan.config_hash}-seed*"))
        recorded = {_recorded_backbone_hash(folder) for folder in earlier}
        if not earlier or not recorded <= {None, weights}:
            return replace(plan, backbone_hash=weights)
        if None in recorded:
            log.warning(
                "Earlier runs of %s don't say which weights %s had. If those have changed, add "
                "--force.",
                plan.method.spec.name,
                config.name,
            )
        return plan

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


def _recorded_backbone_hash(folder: Path) -> str | None:
    try:
        return read_record(folder / RECORD_FILE).get("backbone_hash")
    except DataError:
        return None

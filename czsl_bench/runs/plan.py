"""Turns a request into fully resolved runs, so that a mistake shows before any training."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from czsl_bench.backbones.loading import load_backbone
from czsl_bench.config import (
    BackboneConfig,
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
from czsl_bench.errors import ConfigError, require_extra
from czsl_bench.hooks import BackboneSpec
from czsl_bench.method import Method
from czsl_bench.recipes import Recipe, resolve_recipe
from czsl_bench.records import RELEASED
from czsl_bench.registry import Entry, Registry
from czsl_bench.runs.code.edits import after_edit, as_declared
from czsl_bench.runs.code.hashing import Code, read_code
from czsl_bench.runs.feasibility import feasibility_file
from czsl_bench.runs.finding import as_stored, locate
from czsl_bench.runs.folder import RunFolder
from czsl_bench.runs.identity import Identity, identify
from czsl_bench.runs.imported import SourceCheckpoint, names_a_file
from czsl_bench.runs.init_from import SourceRun
from czsl_bench.runtime.files import portable_name, user_path
from czsl_bench.runtime.hardware import Compute, choose_compute
from czsl_bench.task import Needs
from czsl_bench.training.build import method_class, require_trained_alike
from czsl_bench.training.schedule import Schedule

log = logging.getLogger("czsl_bench")


@dataclass(frozen=True, eq=False)
class RunPlan:
    """One method on one dataset with one seed."""

    registry: Registry
    method: Entry
    method_class: type[Method]
    dataset: Dataset
    plugins: Sequence[Entry]  # the method's, the backbone's and the card's, if any
    recipe: Recipe
    compute: Compute
    seed: int
    worlds: tuple[str, ...]
    out: Path
    dataset_source: str | Path  # the name or folder that the user gave
    overrides: Mapping[str, Any]
    code: Code
    asked_recipe: str | None = None  # what --recipe said
    variant: str = ""  # its name in a study
    standard_split: bool | None = None  # None: the dataset has no card
    backbone_hash: str | None = None  # of a plugin backbone's weights, which its name does not fix
    source: SourceRun | SourceCheckpoint | None = None  # that `train.init_from` names
    shared_depths: Mapping[Any, set[str]] | None = None  # the images that the grid reads at each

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

    def arguments(self, changes: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return what `Planner.plan` takes to plan this run again, with some settings changed."""
        return {
            "methods": [self.method.spec.name],
            "datasets": [self.dataset_source],
            "backbone": None,  # it is among the overrides
            "seeds": self.seed,
            "worlds": self.worlds,
            "overrides": {**self.overrides, **(changes or {})},
            "recipe": self.asked_recipe,
        }

    def model_worlds(self, worlds: Sequence[str]) -> list[Sequence[str]]:
        """Return the worlds of each model that the run trains."""
        return [[world] for world in worlds] if self.needs.per_world else [worlds]

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule.of(self.config.train, self.dataset)

    @cached_property
    def identity(self) -> Identity:
        identity = identify(
            self.method.spec.name,
            self.method_class,
            self.config,
            self.dataset,
            seed=self.seed,
            precision=self.compute.precision,
            init_from=self.source.name if self.source else None,
            code_hash=self.code.hash,
            backbone_hash=self.backbone_hash,
        )
        return as_stored(self.out, identity)

    @cached_property
    def folder(self) -> RunFolder:
        return locate(self.out, self.identity)

    @property
    def earlier_names(self) -> list[tuple[str, str]]:
        """The config hash and code hash that b0d360e may have given this run."""
        identity, code = self.identity, self.code
        masked = [] if self.worlds[0] == "open" else identity.with_earlier_mask().spellings()
        code_hash = code.digest if code.hash == RELEASED and not code.files else code.hash
        return [(form.config_hash, code_hash) for form in identity.spellings() + masked]

    @cached_property
    def base(self) -> "RunPlan | None":
        """The plan of the method that this one is `trained_as`, with the same settings."""
        if (name := self.needs.trained_as) is None:
            return None
        entry = self.registry.get("methods", name)
        cls, plugins = method_class(entry), [entry, *self.plugins[1:]]
        require_trained_alike(self.method_class, cls, name)
        own = {each.name: getattr(self.config.method, each.name) for each in fields(cls.Config)}
        return replace(
            self,
            method=entry,
            method_class=cls,
            recipe=replace(self.recipe, config=replace(self.config, method=cls.Config(**own))),
            plugins=plugins,
            code=as_declared(self.out, name, read_code(cls, plugins[:2], self.out)),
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
    same_code: bool = False
    _loaded: dict[str | Path, tuple[Dataset, Entry | None]] = field(default_factory=dict)
    _backbone_hashes: dict[str, str] = field(default_factory=dict)
    # Kept for the whole command, which runs the code that it imported even if a file is edited.
    _codes: dict[tuple[str, str], Code] = field(default_factory=dict)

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
                start = self._source(resolved.config, dataset)
                if isinstance(start, SourceCheckpoint):
                    implied = start.settings(cls, registry) | own
                    resolved = resolve_recipe(registry, entry, cls.Config, spec, implied, recipe)
                config = resolved.config
                _require_suitable(entry.spec.name, cls, config, registry)
                if "open" in world_list or config.eval.feasibility != "glove":
                    feasibility_file(config.eval.feasibility, dataset)
                for name in config.tracker_names:
                    require_extra(name, name, f"trackers={name}")
                backbone_entry = registry.get("backbones", config.backbone.name)
                plugins = [entry, backbone_entry, *filter(None, [card])]
                is_built_in = backbone_entry.is_built_in
                first = RunPlan(
                    registry=registry,
                    method=entry,
                    method_class=cls,
                    dataset=start.checked_target(self.allow_flaws) if start else dataset,
                    plugins=plugins,
                    recipe=resolved,
                    asked_recipe=recipe,
                    compute=self.hardware(config),
                    seed=seed_list[0],
                    worlds=world_list,
                    out=user_path(self.out),
                    dataset_source=source,
                    overrides=own,
                    code=self._code(cls, plugins[:2], config.backbone.name),
                    standard_split=is_standard_split(dataset, card, registry),
                    backbone_hash=None if is_built_in else self._weights_hash(config.backbone),
                    source=start,
                )
                for seed in seed_list:
                    plan = replace(first, seed=seed)
                    plans[plan.folder] = plan
        return list(plans.values())

    def _code(self, cls: type[Method], plugins: Sequence[Entry], backbone: str) -> Code:
        name, out = plugins[0].spec.name, user_path(self.out)
        if (name, backbone) not in self._codes:
            code = read_code(cls, plugins, out)
            code = after_edit(out, name, portable_name(backbone), code, self.same_code)
            self._codes[name, backbone] = code
        return self._codes[name, backbone]

    def _source(self, config: Config, dataset: Dataset) -> SourceRun | SourceCheckpoint | None:
        if not config.train.init_from:
            return None
        if names_a_file(config.train.init_from):
            return SourceCheckpoint(user_path(config.train.init_from), dataset)
        source, backbone = SourceRun.open(config.train.init_from, dataset), config.backbone
        is_built_in = self.registry.get("backbones", backbone.name).is_built_in
        source.require_backbone(
            backbone, lambda: self._weights_hash(backbone), is_built_in=is_built_in
        )
        return source

    def _weights_hash(self, config: BackboneConfig) -> str:
        if repr(config) not in self._backbone_hashes:
            backbone = load_backbone(config, registry=self.registry)
            self._backbone_hashes[repr(config)] = backbone.weights_hash
        return self._backbone_hashes[repr(config)]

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


def _require_suitable(name: str, method: type[Method], config: Config, registry: Registry) -> None:
    """Refuse a backbone or an augmentation that the method can't use."""
    needs = method.needs(config.method)

    def lack(backbone: BackboneSpec) -> str | None:
        if method.needs_text_tower and backbone.text_tower is False:
            return "it has no text tower"
        if backbone.image_blocks is not None and backbone.image_blocks < needs.image_blocks:
            return (
                f"it has {backbone.image_blocks} image blocks, and the method's settings need "
                f"{needs.image_blocks}"
            )
        return None

    if reason := lack(registry.get("backbones", config.backbone.name).spec):
        usable = [
            entry.spec.name for entry in registry.entries("backbones") if not lack(entry.spec)
        ]
        raise ConfigError(
            f"{name} can't use backbone {config.backbone.name!r}: {reason}. "
            f"Choose --backbone from: {', '.join(usable)}."
        )
    if config.train.augment and config.train.augmentation == "views" and not needs.views:
        raise ConfigError(
            f"train.augmentation=views draws an image's extra views anew, and {name} has none "
            "here. Choose perspective or crop, or set train.augment=false."
        )

"""Chooses a run's settings: dataset card, then the method's recipe, then the user's words."""

import logging
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from czsl_bench.config import BackboneConfig, Config, as_dotted, flatten, is_known_key, merge
from czsl_bench.errors import ConfigError, PluginError, did_you_mean
from czsl_bench.hooks import LOCAL_WEIGHTS, DatasetSpec, MethodSpec, Settings, hookimpl
from czsl_bench.registry import Entry, Registry
from czsl_bench.runtime.files import shipped_folder

log = logging.getLogger("czsl_bench")

Layer = tuple[str, Settings]  # with a phrase that says where the settings are from

RECIPES = ("paper", "short", "general")

_SECTIONS = {"class", "summary", "extends", "defaults", "datasets"}


@dataclass(frozen=True)
class Recipe:
    """A resolved config, the recipe that it came from and the user's changes to that."""

    config: Config
    name: str  # the dataset that it was written for, or "general"
    changes: dict[str, Any]
    kind: str = "general"  # one of RECIPES


@cache
def _parsed(text: str) -> Any:
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))  # ten times as fast


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file that holds a mapping."""
    content = deepcopy(_parsed(path.read_text(encoding="utf-8")))
    if not isinstance(content, dict):
        raise ValueError(f"{path} does not hold a mapping")
    return content


def _read_recipe(recipe: Path | Settings, dataset: str) -> tuple[list[Settings], list[Settings]]:
    """Return a recipe's general layers and those for `dataset`; `extends` comes first in each."""
    content = recipe if isinstance(recipe, Mapping) else read_yaml(Path(recipe))
    if unknown := set(content) - _SECTIONS:
        raise ValueError(f"it has {sorted(unknown)}; settings go under `defaults` or `datasets`")
    general: list[Settings] = []
    specific: list[Settings] = []
    if "extends" in content:
        folder = Path() if isinstance(recipe, Mapping) else Path(recipe).parent
        general, specific = _read_recipe(folder / content["extends"], dataset)
    general.append(content.get("defaults") or {})
    for names, settings in (content.get("datasets") or {}).items():
        if dataset in [name.strip() for name in names.split(",")]:
            specific.append(settings or {})
    return general, specific


def _parent(registry: Registry, method: Entry) -> Entry | None:
    """Return the method whose recipes this one takes."""
    spec = method.spec
    if spec.extends:
        try:
            return registry.get("methods", spec.extends)
        except ConfigError as error:
            raise PluginError(
                f"Method {spec.name!r} of {method.origin} extends a method that is missing. {error}"
            ) from error
    if spec.recipe:
        return None
    others = [each for each in registry.entries("methods") if each.spec.name != spec.name]
    others = [each for each in others if each.spec.recipe or each.spec.extends]
    own, *ancestors = method.load(spec.method).__mro__
    # A built-in class that is run under its own name, as run([Troika]), is that method.
    for cls in [own, *ancestors] if spec.name == own.__name__ else ancestors:
        path = f"{cls.__module__}:{cls.__qualname__}"
        # Variants of one class, such as DCDA's, extend the main one.
        found = [e for e in others if e.spec.method in (cls, path) and not _is_variant(e.spec)]
        if len(found) > 1:
            log.warning(
                "%s has no recipe, and takes that of %s, though %s has the same class. "
                "Choose one with MethodSpec(…, extends=NAME).",
                spec.name,
                found[0].spec.name,
                found[1].spec.name,
            )
        if found:
            return found[0]
    return None


def _is_variant(spec: MethodSpec) -> bool:
    recipe = spec.recipe
    return "extends" in (recipe if isinstance(recipe, Mapping) else read_yaml(Path(recipe)))


def _lineage(registry: Registry, method: Entry) -> list[Entry]:
    """Return the methods whose recipes apply, with `method` itself last."""
    lineage = [method]
    while parent := _parent(registry, lineage[0]):
        names = [each.spec.name for each in lineage]
        if parent.spec.name in names:
            raise PluginError(
                f"The methods {', '.join(names)} extend one another in a circle. "
                "Take `extends` out of one."
            )
        lineage.insert(0, parent)
    return lineage


def _method_layers(
    lineage: list[Entry],
    method_config: type,
    dataset_name: str,
    card_recipes: Mapping[str, Settings],
) -> tuple[list[Layer], bool]:
    """Return the recipes' layers, and whether any of them is written for this dataset."""
    layers: list[Layer] = []
    is_specific = False
    for method in lineage:
        name = method.spec.name
        source = f"the recipe of {name!r} from {method.origin}"
        try:
            general, specific = _read_recipe(method.spec.recipe, dataset_name)
        except (OSError, ValueError, yaml.YAMLError) as error:
            raise PluginError(
                f"The recipe of {name!r} from {method.origin} can't be read: {error}. Correct it."
            ) from error
        own = [(source, settings) for settings in general + specific]
        if name in card_recipes:
            own.append((f"the card of {dataset_name!r}", card_recipes[name]))
        is_specific |= len(own) > len(general)
        if method is not lineage[-1]:  # a subclass need not have all of its parent's keys
            own = [(source, _only(settings, method_config)) for source, settings in own]
        layers += own
    return layers, is_specific


def _only(settings: Settings, method_config: type) -> Settings:
    return {key: value for key, value in flatten(settings) if is_known_key(key, method_config)}


def require_known_recipe(kind: str | None) -> None:
    if kind is not None and kind not in RECIPES:
        raise ConfigError(
            f"Unknown recipe {kind!r}.{did_you_mean(str(kind), RECIPES)} "
            f"Choose one of: {', '.join(RECIPES)}."
        )


def benchmark_of(registry: Registry, dataset: DatasetSpec | None) -> DatasetSpec | None:
    """Return the benchmark for which the papers wrote the recipes that `dataset` can take."""
    if dataset is None or dataset.card.get("official"):
        return dataset
    if not (dataset.recipes_from and registry.has("datasets", dataset.recipes_from)):
        return None
    other: DatasetSpec = registry.get("datasets", dataset.recipes_from).spec
    return other if other.card.get("official") else None


def _require_offered(kind: str, dataset: DatasetSpec | None, benchmark: DatasetSpec | None) -> None:
    require_known_recipe(kind)
    offered = {"paper": benchmark is not None, "short": dataset not in (None, benchmark)}
    kinds = [each for each in RECIPES if offered.get(each, True)]
    if kind not in kinds:
        owner = dataset.name if dataset else "A dataset without a card"
        raise ConfigError(f"{owner} has no {kind} recipe. Choose --recipe {' or '.join(kinds)}.")


def resolve_recipe(
    registry: Registry,
    method: Entry,
    method_config: type,
    dataset: DatasetSpec | None,
    overrides: Mapping[str, Any],
    kind: str | None = None,
) -> Recipe:
    """Return the settings of `method` on `dataset`; None is a folder that has no card.

    A method that has no recipe of the `kind` asked for takes its general one.
    """
    benchmark = benchmark_of(registry, dataset)
    if kind is None and dataset:
        kind = dataset.card.get("default_recipe")
    if kind is not None:
        _require_offered(kind, dataset, benchmark)
    card = benchmark if kind == "paper" else dataset

    lineage = _lineage(registry, method)
    name, card_recipes = (card.name, card.recipes) if card and kind != "general" else ("", {})
    layers, is_specific = _method_layers(lineage, method_config, name, card_recipes)
    if card and card.recipes_from and kind != "general" and not is_specific:
        name = card.recipes_from
        layers, is_specific = _method_layers(lineage, method_config, name, {})
    if card:
        layers.insert(0, (f"the card of {card.name!r}", card.defaults))

    backbone = overrides.get("backbone.name") or _last_backbone(layers)
    layers = _for_backbone(layers, backbone)
    backbone_spec = registry.get("backbones", str(backbone)).spec
    layers.insert(0, (f"the defaults of {backbone!r}", backbone_spec.defaults))

    before = as_dotted(merge(method_config, layers))
    config = merge(method_config, [*layers, ("the overrides", overrides)])
    if backbone_spec.name == LOCAL_WEIGHTS and "/" not in config.backbone.name:
        config.backbone.name = f"./{config.backbone.name}"  # so that it is hashed by its content
    changes = {key: value for key, value in as_dotted(config).items() if value != before.get(key)}
    if not is_specific:
        return Recipe(config, "general", changes)
    is_papers = benchmark is not None and name == benchmark.name
    return Recipe(config, name, changes, "paper" if is_papers else "short")


def _last_backbone(layers: list[Layer]) -> str:
    names = [dict(flatten(settings)).get("backbone.name") for _, settings in layers]
    return next((name for name in reversed(names) if name), BackboneConfig.name)


def _for_backbone(layers: list[Layer], backbone: str) -> list[Layer]:
    """Drop each image size that was stated together with another backbone's name."""
    kept: list[Layer] = []
    for source, settings in layers:
        dotted = dict(flatten(settings))
        if dotted.get("backbone.name", backbone) != backbone:
            dotted.pop("backbone.image_size", None)
        kept.append((source, dotted))
    return kept


@hookimpl
def czsl_methods() -> list[MethodSpec]:
    """Register the built-in methods. Each shipped recipe names its class."""
    paths = shipped_folder("_recipes", "methods").glob("*.yaml")
    recipes = {path: read_yaml(path) for path in paths}
    return [
        MethodSpec(path.stem, recipe["class"], recipe["summary"], path)
        for path, recipe in recipes.items()
    ]

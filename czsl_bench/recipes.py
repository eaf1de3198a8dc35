"""Chooses a run's settings: dataset card, then the method's recipe, then the user's words."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from czsl_bench.config import BackboneConfig, Config, as_dotted, flatten, merge
from czsl_bench.errors import PluginError
from czsl_bench.hooks import DatasetSpec, MethodSpec, Settings, hookimpl
from czsl_bench.registry import Entry, Registry
from czsl_bench.runtime.files import shipped_folder

_SECTIONS = {"class", "summary", "extends", "defaults", "datasets"}


@dataclass(frozen=True)
class Recipe:
    """A resolved config, the recipe that it came from and the user's changes to that."""

    config: Config
    name: str  # the dataset that it was written for, or "general"
    changes: dict[str, Any]


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file that holds a mapping."""
    content = yaml.safe_load(path.read_text(encoding="utf-8"))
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


def resolve_recipe(
    registry: Registry,
    method: Entry,
    method_config: type,
    dataset: DatasetSpec | None,
    overrides: Mapping[str, Any],
) -> Recipe:
    """Return the settings of `method` on `dataset`; None is a folder that has no card."""
    name = method.spec.name
    recipe_name = dataset.name if dataset else ""
    try:
        general, specific = _read_recipe(method.spec.recipe, recipe_name)
        if dataset and dataset.recipes_from and not specific and name not in dataset.recipes:
            recipe_name = dataset.recipes_from
            general, specific = _read_recipe(method.spec.recipe, recipe_name)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise PluginError(
            f"The recipe of {name!r} from {method.origin} can't be read: {error}. Correct it."
        ) from error
    layers = [(f"the recipe of {name!r} from {method.origin}", s) for s in general + specific]
    if dataset:
        source = f"the card of {dataset.name!r}"
        layers.insert(0, (source, dataset.defaults))
        if name in dataset.recipes:
            specific.append(dataset.recipes[name])
            layers.append((source, dataset.recipes[name]))

    backbone = overrides.get("backbone.name") or _last_backbone(layers)
    layers = _for_backbone(layers, backbone)
    defaults = registry.get("backbones", str(backbone)).spec.defaults
    layers.insert(0, (f"the defaults of {backbone!r}", defaults))

    before = as_dotted(merge(method_config, layers))
    config = merge(method_config, [*layers, ("the overrides", overrides)])
    changes = {key: value for key, value in as_dotted(config).items() if value != before.get(key)}
    return Recipe(config, recipe_name if specific else "general", changes)


def _last_backbone(layers: list[tuple[str, Settings]]) -> str:
    names = [dict(flatten(settings)).get("backbone.name") for _, settings in layers]
    return next((name for name in reversed(names) if name), BackboneConfig.name)


def _for_backbone(layers: list[tuple[str, Settings]], backbone: str) -> list[tuple[str, Settings]]:
    """Drop each image size that was stated together with another backbone's name."""
    kept: list[tuple[str, Settings]] = []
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

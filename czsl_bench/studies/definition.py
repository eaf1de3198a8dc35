"""Finds and reads a study's YAML file."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from czsl_bench.config import WORLDS, flatten
from czsl_bench.errors import ConfigError, did_you_mean
from czsl_bench.reporting.configs import assignment
from czsl_bench.runtime.files import reading, shipped_folder, user_path

_LISTS = {"methods": (), "datasets": ("demo",), "backbones": (), "seeds": (0,), "worlds": WORLDS}
_KEYS = ("title", *_LISTS, "overrides", "variants", "sweep", "grid")
MAX_GRID_POINTS = 1000


@dataclass(frozen=True)
class Study:
    name: str
    title: str
    methods: list[str]
    datasets: list[str]
    backbones: list[str]  # empty: each recipe's own
    seeds: list[str]
    worlds: list[str]
    overrides: dict[str, Any]  # of every run, by dotted key
    variants: dict[str, dict[str, Any]]  # further overrides by label; in a sweep, by value
    axis: str | None  # what a sweep varies


def shipped_studies() -> dict[str, Path]:
    return {
        path.stem: path for path in sorted(shipped_folder("_studies", "studies").glob("*.yaml"))
    }


def read_study(name: str | Path) -> Study:
    """Return the shipped study of this name, or the one in this file."""
    shipped = shipped_studies()
    path = shipped.get(str(name)) or user_path(name)
    with reading(path):
        exists = path.is_file()
    if not exists:
        raise ConfigError(
            f"Unknown study {str(name)!r}.{did_you_mean(str(name), shipped)} "
            f"Give a YAML file, or one of: {', '.join(shipped)}."
        )
    try:
        # OmegaConf refuses a repeated key, where PyYAML would drop a variant without a word.
        text = path.read_text(encoding="utf-8-sig")
        if not isinstance(yaml.safe_load(text), dict):
            raise ValueError("it holds no keys, such as `methods: [csp]`")
        content = OmegaConf.to_container(OmegaConf.create(text))
        labels = yaml.load(text, yaml.BaseLoader).get("variants") or ()  # "off" stays "off"
        return _study(path.stem, content, labels)
    except (OSError, ValueError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise ConfigError(f"The study {path} can't be used: {error}. Correct the file.") from error


def _study(name: str, content: Any, labels: Iterable[str]) -> Study:
    for key in content:
        if key not in _KEYS:
            raise ValueError(
                f"it has the unknown key {key!r}.{did_you_mean(str(key), _KEYS)} "
                f"The keys are: {', '.join(_KEYS)}"
            )
    lists = {key: _names(key, content.get(key, usual)) for key, usual in _LISTS.items()}
    if not lists["methods"]:
        raise ValueError("it names no `methods`")
    if sum(key in content for key in ("variants", "sweep", "grid")) > 1:
        raise ValueError("it may have only one of `variants`, `sweep` and `grid`")
    axis, variants = _sweep(content["sweep"]) if "sweep" in content else (None, {})
    if "grid" in content:
        variants = _grid(content["grid"])
    if given := _mapping("variants", content.get("variants")):
        for label, changes in zip(labels, given.values(), strict=True):
            variants[label] = _settings(f"variants.{label}", changes)
    return Study(
        name,
        str(content.get("title") or name),
        **lists,
        overrides=_settings("overrides", content.get("overrides")),
        variants=variants,
        axis=axis,
    )


def _sweep(sweep: Any) -> tuple[str, dict[str, dict[str, Any]]]:
    sweep = _mapping("sweep", sweep)
    keys, values = _names("sweep.keys", sweep.get("keys", ())), sweep.get("values")
    unknown = set(sweep) - {"name", "keys", "values"}
    if unknown or not (keys and values and isinstance(values, list)):
        raise ValueError("a `sweep` takes `keys`, a list of `values`, and optionally a `name`")
    variants = {str(value): dict(flatten(dict.fromkeys(keys, value))) for value in values}
    return str(sweep.get("name") or ", ".join(keys)), variants


def _grid(grid: Any) -> dict[str, dict[str, Any]]:
    """Return every combination of the keys' values, labelled as on the command line."""
    choices = _settings("grid", grid)
    if not choices:
        raise ValueError("its `grid` is empty, and must hold keys, as in {train.lr: [0.01, 0.1]}")
    for key, values in choices.items():
        if not values or not isinstance(values, list):
            raise ValueError(f"`grid.{key}` is {values!r}, and must be a list of one value or more")
    if (size := math.prod(map(len, choices.values()))) > MAX_GRID_POINTS:
        raise ValueError(
            f"its `grid` has {size:,} combinations, and the limit is {MAX_GRID_POINTS:,}"
        )
    variants = {}
    for values in product(*choices.values()):
        point = dict(zip(choices, values, strict=True))
        label = ", ".join(assignment(key, value) for key, value in point.items())
        variants[label] = dict(flatten(point))
    return variants


def _names(key: str, value: Any) -> list[str]:
    """Read a list, a comma list or one value."""
    if isinstance(value, str):
        value = [item.strip() for item in value.split(",")]
    items = value if isinstance(value, list | tuple) else [value]
    if not all(type(item) in (str, int) and item != "" for item in items):
        raise ValueError(f"`{key}` is {value!r}, and must be a list such as [a, b]")
    return [str(item) for item in items]


def _settings(key: str, value: Any) -> dict[str, Any]:
    return dict(flatten(_mapping(key, value)))


def _mapping(key: str, value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, dict | None):
        raise ValueError(f"`{key}` is {value!r}, and must hold keys, as in {{train.epochs: 3}}")
    return value or {}

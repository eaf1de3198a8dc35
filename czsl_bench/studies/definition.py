"""Finds and reads a study's YAML file."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from czsl_bench.config import flatten
from czsl_bench.data.text import read_text
from czsl_bench.errors import ConfigError, did_you_mean
from czsl_bench.reporting.configs import assignment
from czsl_bench.runtime.files import reading, shipped_folder, user_path
from czsl_bench.studies.yaml_files import (
    LISTS,
    naming_faults,
    parse,
    read_lists,
    read_mapping,
    read_names,
    read_settings,
)

_KEYS = ("title", *LISTS, "overrides", "variants", "sweep", "grid")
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
    with naming_faults("study", path):
        text = read_text(path)
        content = parse(text, _KEYS)
        labels = yaml.load(text, yaml.BaseLoader).get("variants") or ()  # "off" stays "off"
        return _study(path.stem, content, labels)


def _study(name: str, content: Any, labels: Iterable[str]) -> Study:
    lists = read_lists(content)
    if sum(key in content for key in ("variants", "sweep", "grid")) > 1:
        raise ValueError("it may have only one of `variants`, `sweep` and `grid`")
    axis, variants = _sweep(content["sweep"]) if "sweep" in content else (None, {})
    if "grid" in content:
        variants = _grid(content["grid"])
    if given := read_mapping("variants", content.get("variants")):
        for label, changes in zip(labels, given.values(), strict=True):
            variants[label] = read_settings(f"variants.{label}", changes)
    return Study(
        name,
        str(content.get("title") or name),
        **lists,
        overrides=read_settings("overrides", content.get("overrides")),
        variants=variants,
        axis=axis,
    )


def _sweep(sweep: Any) -> tuple[str, dict[str, dict[str, Any]]]:
    sweep = read_mapping("sweep", sweep)
    keys, values = read_names("sweep.keys", sweep.get("keys", ())), sweep.get("values")
    unknown = set(sweep) - {"name", "keys", "values"}
    if unknown or not (keys and values and isinstance(values, list)):
        raise ValueError("a `sweep` takes `keys`, a list of `values`, and optionally a `name`")
    variants = {str(value): dict(flatten(dict.fromkeys(keys, value))) for value in values}
    return str(sweep.get("name") or ", ".join(keys)), variants


def _grid(grid: Any) -> dict[str, dict[str, Any]]:
    """Return every combination of the keys' values, labelled as on the command line."""
    choices = read_settings("grid", grid)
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

"""Reads the YAML file of `tune`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from czsl_bench.config import EXECUTION_KEYS
from czsl_bench.data.text import read_text
from czsl_bench.runtime.files import user_path
from czsl_bench.studies.yaml_files import (
    LISTS,
    naming_faults,
    parse,
    read_lists,
    read_mapping,
    read_settings,
)

_KEYS = (*LISTS, "overrides", "search", "trials")
_RANGE_KEYS = {"low", "high", "log", "step"}
_NOT_SEARCHABLE = {*EXECUTION_KEYS, "eval.topk", "eval.order"}
DEFAULT_TRIALS = 20


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False
    step: float | None = None


Space = Mapping[str, Range | list[Any]]  # by dotted key


@dataclass(frozen=True)
class SearchFile:
    methods: list[str]
    datasets: list[str]
    backbones: list[str]  # empty: each recipe's own
    seeds: list[str]
    worlds: list[str]
    overrides: dict[str, Any]
    space: Space
    trials: int


def read_search(file: str | Path) -> SearchFile:
    path = user_path(file)
    with naming_faults("search", path):
        content = parse(read_text(path), _KEYS)
        lists = read_lists(content)
        if len(lists["backbones"]) > 1:
            raise ValueError("it may name only one of `backbones`")
        space = dict(_dimensions(read_mapping("search", content.get("search")), ""))
        if not space:
            raise ValueError("it has no `search`, such as {train.lr: [0.001, 0.01]}")
        trials = content.get("trials", DEFAULT_TRIALS)
        if type(trials) is not int or trials < 1:
            raise ValueError(f"`trials` is {trials!r}, and must be 1 or more")
        overrides = read_settings("overrides", content.get("overrides"))
        return SearchFile(**lists, overrides=overrides, space=space, trials=trials)


def _dimensions(search: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Range | list[Any]]]:
    for name, value in search.items():
        key = f"{prefix}{name}"
        if key in _NOT_SEARCHABLE:
            raise ValueError(f"{key} does not make a model better, and can't be searched")
        if isinstance(value, list) and value:
            yield key, [each for i, each in enumerate(value) if each not in value[:i]]
        elif isinstance(value, dict) and _RANGE_KEYS & set(value):
            yield key, _range(key, value)
        elif isinstance(value, dict) and value:
            yield from _dimensions(value, f"{key}.")
        else:
            raise ValueError(
                f"the search over {key} is {value!r}, and must be a list of one value or more, "
                "or a range such as {low: 0.1, high: 1}"
            )


def _range(key: str, given: Mapping[str, Any]) -> Range:
    if not {"low", "high"} <= set(given) <= _RANGE_KEYS:
        raise ValueError(f"the range of {key} takes `low`, `high`, and optionally `log` or `step`")
    found = Range(**given)
    numbers = [found.low, found.high, 1 if found.step is None else found.step]
    if not all(type(x) in (int, float) and math.isfinite(x) for x in numbers):
        raise ValueError(f"the range of {key} must be given in numbers")
    if found.low >= found.high:
        raise ValueError(f"the range of {key} is empty: `low` must be below `high`")
    if not isinstance(found.log, bool):
        raise ValueError(f"`log` of {key} must be true or false")
    if found.log and (found.low <= 0 or found.step is not None):
        raise ValueError(f"the range of {key} has `log`, which needs `low` above 0 and no `step`")
    if found.step is not None and not 0 < found.step <= found.high - found.low:
        raise ValueError(f"`step` of {key} must be above 0, and fit in its range")
    return found

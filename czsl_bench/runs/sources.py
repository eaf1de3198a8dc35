"""Finds the files that a run's settings name, and names them by content, as on any machine."""

import math
import os
from collections.abc import Iterator
from dataclasses import asdict, fields
from enum import Enum
from pathlib import Path
from typing import Any

from torch.utils._pytree import tree_map

from czsl_bench.config import Config, as_dotted, merge
from czsl_bench.errors import ConfigError
from czsl_bench.runs.init_from import SourceRun
from czsl_bench.runtime.files import portable_name, split_file

_KEYWORDS = ("none", "backbone", "glove")  # never file names


def portable_config(config: Config, precision: str) -> dict[str, Any]:
    """Return the config as a record holds it."""
    nested: dict[str, Any] = asdict(config) | {"precision": precision}
    init_from = nested["train"].pop("init_from")
    for key, value in _bare_names(config):
        *sections, name = key.split(".")
        holder = nested
        for section in sections:
            holder = holder[section]
        holder[name] = value
    nested = tree_map(_portable, nested)
    nested["train"]["init_from"] = init_from and SourceRun.open(init_from).name
    return nested


def named_files(config: Config) -> dict[str, str]:
    """Return each setting that names a file or folder, with that path made absolute."""
    settings = as_dotted(config) | dict(_bare_names(config))
    del settings["train.init_from"]  # the run's folder keeps that checkpoint
    split = {key: split_file(str(v)) for key, v in settings.items() if isinstance(v, str | Path)}
    return {key: f"{start}{path.resolve()}" for key, (start, path) in split.items() if path}


def _bare_names(config: Config) -> Iterator[tuple[str, Any]]:
    """Yield the settings that name a file in the working folder by a plain word, with `./` added.

    Such a word, as in method.word_vectors=vectors, looks like any other text.
    """
    settings = as_dotted(config)
    defaults = {f"method.{each.name}": each.default for each in fields(config.method)}
    for key, value in settings.items():
        if key == "backbone.name":
            spelled = _backbone_with_path(value)
        elif key == "eval.feasibility" or key.startswith("method."):
            # A default such as init="clip" is a choice, even if a folder of that name lies about.
            is_default = isinstance(value, str) and value == defaults.get(key)
            is_choice = is_default and os.path.isdir(value)  # noqa: PTH112 - any text is safe
            spelled = value if is_choice else tree_map(_with_path, value)
        else:
            continue
        # A choice such as method.gnn=gcn refuses the path, whatever files lie about.
        if spelled != value and _is_allowed(config, settings | {key: spelled}):
            yield key, spelled


def _with_path(value: Any) -> Any:
    is_name = isinstance(value, str | Path) and str(value) not in ("", *_KEYWORDS)
    if is_name and split_file(str(value))[1] is None and os.path.exists(value):  # noqa: PTH110
        return f"./{value}"
    return value


def _backbone_with_path(name: str) -> str:
    start, colon, end = name.rpartition(":")
    is_there = os.path.isdir if start.endswith("local-dir") else os.path.isfile
    return f"{start}:{_with_path(end)}" if colon and is_there(end) else name


def _is_allowed(config: Config, settings: dict[str, Any]) -> bool:
    try:
        merge(type(config.method), [("the settings", settings)])
    except ConfigError:
        return False
    return True


def _portable(value: Any) -> Any:
    """Return a setting's value as JSON can hold it."""
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, str | Path):
        return portable_name(str(value))
    if isinstance(value, bytes) or (isinstance(value, float) and not math.isfinite(value)):
        return repr(value)
    return value

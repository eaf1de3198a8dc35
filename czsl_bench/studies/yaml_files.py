"""What the YAML files of studies and searches share."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from omegaconf.errors import OmegaConfBaseException

from czsl_bench.config import WORLDS, flatten
from czsl_bench.errors import ConfigError, DataError, did_you_mean
from czsl_bench.runtime.yaml_text import yaml_mapping

# What to run, and the defaults.
LISTS = {"methods": (), "datasets": ("demo",), "backbones": (), "seeds": (0,), "worlds": WORLDS}


@contextmanager
def naming_faults(kind: str, path: Path) -> Iterator[None]:
    """Turn a fault in reading the file into a message that names it."""
    try:
        yield
    except (DataError, ValueError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise ConfigError(f"The {kind} {path} can't be used: {error}. Correct the file.") from error


def parse(text: str, keys: Collection[str]) -> dict[str, Any]:
    """Return the file's mapping, which may have only these keys."""
    content = yaml_mapping(text, "methods: [csp]")
    for key in content:
        if key not in keys:
            raise ValueError(
                f"it has the unknown key {key!r}.{did_you_mean(str(key), keys)} "
                f"The keys are: {', '.join(keys)}"
            )
    return content


def read_lists(content: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return each of LISTS."""
    lists = {key: read_names(key, content.get(key, usual)) for key, usual in LISTS.items()}
    if not lists["methods"]:
        raise ValueError("it names no `methods`")
    return lists


def read_names(key: str, value: Any) -> list[str]:
    """Read a list, a comma list or one value."""
    if isinstance(value, str):
        value = [item.strip() for item in value.split(",")]
    items = value if isinstance(value, list | tuple) else [value]
    if not all(type(item) in (str, int) and item != "" for item in items):
        raise ValueError(f"`{key}` is {value!r}, and must be a list such as [a, b]")
    return [str(item) for item in items]


def read_settings(key: str, value: Any) -> dict[str, Any]:
    return dict(flatten(read_mapping(key, value)))


def read_mapping(key: str, value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, dict | None):
        raise ValueError(f"`{key}` is {value!r}, and must hold keys, as in {{train.epochs: 3}}")
    return value or {}

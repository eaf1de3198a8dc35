"""Parses the YAML files that users write: studies, searches and table files."""

from typing import Any, cast

import yaml
from omegaconf import OmegaConf


def yaml_mapping(text: str, example: str) -> dict[str, Any]:
    """Return the text's mapping. If it holds none, the ValueError shows the line `example`."""
    if not isinstance(yaml.safe_load(text), dict):
        raise ValueError(f"it holds no keys, such as `{example}`")
    # OmegaConf refuses a repeated key, where PyYAML would drop the first without a word. It also
    # reads 1e-4 as a number, as overrides do.
    return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.create(text)))

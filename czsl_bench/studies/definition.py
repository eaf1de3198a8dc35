"""Finds and reads a study's YAML file."""

import math
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from czsl_bench.config import flatten, listed
from czsl_bench.errors import ConfigError, did_you_mean
from czsl_bench.reporting.summary import assignment
from czsl_bench.runtime.files import reading, shipped_folder, user_path
from czsl_bench.studies.requested_runs import Name, Names, RequestedRuns, Settings
from czsl_bench.user_files import FileModel, as_list, read_user_file

MAX_GRID_POINTS = 1000


class Sweep(FileModel):
    keys: Annotated[Names, Field(min_length=1)]
    values: Annotated[list[Any], Field(min_length=1)]
    name: Name = ""


class Study(RequestedRuns):
    title: Name = ""
    variants: dict[str, Settings] = {}
    sweep: Sweep | None = None
    grid: Annotated[Settings, Field(min_length=1)] = {}

    @field_validator("grid")
    @classmethod
    def _require_lists(cls, grid: dict[str, Any]) -> dict[str, Any]:
        for key, values in grid.items():
            if not values or not isinstance(values, list):
                raise ValueError(f"{key} is {values!r}, and must be a list of one value or more")
        if (size := math.prod(map(len, grid.values()))) > MAX_GRID_POINTS:
            raise ValueError(f"it has {size:,} combinations, and the limit is {MAX_GRID_POINTS:,}")
        return grid

    @model_validator(mode="after")
    def _require_one_kind(self) -> Self:
        if len(self.model_fields_set & {"variants", "sweep", "grid"}) > 1:
            raise ValueError("it may have only one of `variants`, `sweep` and `grid`")
        return self

    @model_validator(mode="after")
    def _require_own_methods(self) -> Self:
        for label, own in self.variants.items():
            named = as_list(own.get("methods", self.methods))
            if not (named and isinstance(named, list) and all(m in self.methods for m in named)):
                raise ValueError(f"the `methods` of the variant {label!r} must be among the file's")
        return self

    @property
    def axis(self) -> str | None:
        """What a sweep varies."""
        return (self.sweep.name or ", ".join(self.sweep.keys)) if self.sweep else None

    @property
    def changes(self) -> dict[str, dict[str, Any]]:
        """Each variant's overrides by its label: in a sweep its value, in a grid its settings."""
        if self.sweep:
            keys, values = self.sweep.keys, self.sweep.values
            null = "all" if keys == ["train.shots"] else "None"
            return {
                null if value is None else str(value): dict(flatten(dict.fromkeys(keys, value)))
                for value in values
            }
        if self.grid:
            points = (dict(zip(self.grid, v, strict=True)) for v in product(*self.grid.values()))
            return {_label(point): dict(flatten(point)) for point in points}
        return {
            label: {key: value for key, value in own.items() if key != "methods"}
            for label, own in self.variants.items()
        }

    def methods_of(self, label: str) -> list[str]:
        """A variant is run for every method, or for those that it names under `methods`."""
        methods = listed("methods", self.methods)
        named = as_list(self.variants.get(label, {}).get("methods", methods))
        return [method for method in methods if method in named]


def _label(settings: dict[str, Any]) -> str:
    return ", ".join(assignment(key, value) for key, value in settings.items())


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
    return read_user_file(path, "study", Study.model_validate)

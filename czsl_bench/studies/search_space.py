"""Reads the YAML file of `tune`."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, field_validator, model_validator

from czsl_bench.config import EXECUTION_KEYS
from czsl_bench.runtime.files import user_path
from czsl_bench.studies.requested_runs import Names, RequestedRuns
from czsl_bench.user_files import FileModel, WholeNumber, read_user_file, unquoted

_NOT_SEARCHABLE = {*EXECUTION_KEYS, "eval.topk", "eval.order"}


def _number(value: Any) -> float:
    """A whole number stays an int."""
    number = unquoted(value)
    if type(number) not in (int, float) or not math.isfinite(number):
        raise ValueError(f"{value!r} must be a number")
    return number


Number = Annotated[float, PlainValidator(_number)]


class Range(FileModel):
    """Its `repr` is part of the name of a search's folder, so stored searches rely on it."""

    low: Number
    high: Number
    log: bool = False
    step: Number | None = None

    @model_validator(mode="after")
    def _require_room(self) -> Self:
        if self.low >= self.high:
            raise ValueError("the range is empty: `low` must be below `high`")
        if self.log and (self.low <= 0 or self.step is not None):
            raise ValueError("`log` needs `low` above 0 and no `step`")
        if self.step is not None and not 0 < self.step <= self.high - self.low:
            raise ValueError("`step` must be above 0, and fit in the range")
        return self


def _range_or_choices(value: Any) -> Range | list[Any]:
    if isinstance(value, dict):
        return Range.model_validate(value)
    if not value or not isinstance(value, list):
        raise ValueError(
            f"{value!r} must be a list of one value or more, "
            "or a range such as {low: 0.1, high: 1}"
        )
    return [each for i, each in enumerate(value) if each not in value[:i]]


Space = dict[str, Annotated[Range | list[Any], PlainValidator(_range_or_choices)]]  # by dotted key


class SearchFile(RequestedRuns):
    backbones: Annotated[Names, Field(max_length=1)] = []
    search: Annotated[Space, Field(min_length=1)]
    trials: Annotated[WholeNumber, Field(ge=1)] = 20

    @field_validator("search", mode="before")
    @classmethod
    def _by_dotted_key(cls, search: Any) -> Any:
        return dict(_dimensions(search, "")) if isinstance(search, dict) else search


def _dimensions(search: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in search.items():
        key = f"{prefix}{name}"
        if key in _NOT_SEARCHABLE:
            raise ValueError(f"{key} does not make a model better, and can't be searched")
        if isinstance(value, dict) and value and value.keys().isdisjoint(Range.model_fields):
            yield from _dimensions(value, f"{key}.")
        else:
            yield key, value


def read_search(file: str | Path) -> SearchFile:
    return read_user_file(user_path(file), "search", SearchFile.model_validate)

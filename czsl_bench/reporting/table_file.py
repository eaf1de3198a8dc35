"""The YAML file of `leaderboard --table`. docs/paper-tables.md explains each key."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from omegaconf.errors import OmegaConfBaseException
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    field_validator,
    model_validator,
)

from czsl_bench.config import parse_overrides
from czsl_bench.data.text import read_text
from czsl_bench.errors import ConfigError, did_you_mean
from czsl_bench.records import World
from czsl_bench.runtime.yaml_text import yaml_mapping


def _as_list(value: Any) -> Any:
    """Read a comma list, or one value, as a list."""
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def _latex_key(key: str) -> str:
    """Citation keys and labels reach LaTeX unescaped, so they may hold no markup."""
    if not re.fullmatch(r"[A-Za-z0-9_:./+-]*", key):
        raise ValueError(f"{key!r} may hold only letters, digits and _ : . / + -")
    return key


CommaList = BeforeValidator(_as_list)
LatexKey = Annotated[str, AfterValidator(_latex_key)]


class _Keys(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, content: Any) -> Any:
        if not isinstance(content, dict):
            raise ValueError(f"it must hold keys, such as {next(iter(cls.model_fields))}")
        for key in content:
            if key not in cls.model_fields:
                raise ValueError(
                    f"the key {key!r} is unknown.{did_you_mean(str(key), cls.model_fields)} "
                    f"The keys are: {', '.join(cls.model_fields)}"
                )
        return content


class RowSpec(_Keys):
    method: str
    name: str = ""
    cite: Annotated[list[LatexKey], CommaList] = []
    overrides: dict[str, Any] | None = None
    version: int | None = None
    quoted: bool | None = None  # None: quoted only if the method has no records
    source: str = ""
    checks: dict[str, bool] = {}

    @field_validator("overrides", mode="before")
    @classmethod
    def _by_dotted_key(cls, value: Any) -> Any:
        words = isinstance(value, list) and all(isinstance(item, str) for item in value)
        return parse_overrides(value) if words or isinstance(value, dict | str) else value

    @model_validator(mode="after")
    def _require_one_kind(self) -> Self:
        if (self.quoted or self.source) and (self.overrides is not None or self.version):
            raise ValueError("a quoted row has no `overrides` or `version`")
        return self


class TableSpec(_Keys):
    caption: str = ""
    label: LatexKey = ""
    bare: bool = False
    rows: list[RowSpec] = []
    checks: dict[str, str | None] = {}  # from a column's heading to the setting that it shows
    datasets: dict[str, str] = {}  # from a name to its heading, in the order of the columns
    worlds: Annotated[list[World], CommaList] = []
    backbone: str = ""
    side_by_side: bool = False
    quote: Annotated[list[str], CommaList] = []
    optional: bool = False
    fallback: bool = False

    @field_validator("rows", mode="before")
    @classmethod
    def _read_plain_names(cls, value: Any) -> Any:
        rows = _as_list(value)
        if not isinstance(rows, list):
            return rows
        return [{"method": row} if isinstance(row, str) else row for row in rows]

    @field_validator("datasets", mode="before")
    @classmethod
    def _head_by_name(cls, value: Any) -> Any:
        names = _as_list(value)
        return {str(name): str(name) for name in names} if isinstance(names, list) else names

    @model_validator(mode="after")
    def _require_known_checks(self) -> Self:
        for row in self.rows:
            if unknown := sorted(row.checks.keys() - self.checks.keys()):
                raise ValueError(f"a row's check {unknown[0]!r} is not among the table's `checks`")
        return self


class _Tables(_Keys):
    tables: list[TableSpec]


def read_table_file(path: Path) -> list[TableSpec]:
    """Return the one table that a file describes, or those that it lists under `tables`."""
    content = read_text(path)
    try:
        keys = yaml_mapping(content, "rows: [clip, csp]")
        if "tables" in keys:
            return _Tables.model_validate(keys).tables
        return [TableSpec.model_validate(keys)]
    except (ValueError, ConfigError, yaml.YAMLError, OmegaConfBaseException) as error:
        reason = _first_mistake(error) if isinstance(error, ValidationError) else str(error)
        raise ConfigError(
            f"The table file {path} can't be used: {reason.rstrip('.')}. Correct the file."
        ) from error


def _first_mistake(error: ValidationError) -> str:
    first = error.errors()[0]
    place = ", ".join(f"item {p + 1}" if isinstance(p, int) else p for p in first["loc"])
    reason = first["msg"].removeprefix("Value error, ")
    if first["type"] == "string_type":
        reason = f"{first['input']!r} must be text; put it in quotes"
    return f"at {place}: {reason}" if place else reason

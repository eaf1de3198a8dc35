"""Reads and validates the YAML files that users write: table files, studies and searches."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from czsl_bench.data.text import read_text
from czsl_bench.errors import ConfigError, DataError, did_you_mean
from czsl_bench.runtime.yaml_text import parse_yaml

Parsed = TypeVar("Parsed")


def as_list(value: Any) -> Any:
    """Read a comma list, or one value, as a list."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [value] if isinstance(value, int | float) else value


def unquoted(value: Any) -> Any:
    """Read "10" as 10, where a number is expected."""
    return parse_yaml(value) if isinstance(value, str) else value


CommaList = BeforeValidator(as_list)
WholeNumber = Annotated[int, BeforeValidator(unquoted)]


class FileModel(BaseModel):
    """A mapping in a user's file. A key that is given no value keeps its default."""

    model_config = ConfigDict(strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, content: Any) -> Any:
        if not isinstance(content, dict):
            raise ValueError(f"it must hold keys, such as `{next(iter(cls.model_fields))}`")
        for key in content:
            if key not in cls.model_fields:
                raise ValueError(
                    f"the key {key!r} is unknown.{did_you_mean(key, cls.model_fields)} "
                    f"The keys are: {', '.join(cls.model_fields)}"
                )
        return {key: value for key, value in content.items() if value is not None}


def read_user_file(path: Path, kind: str, validate: Callable[[Any], Parsed]) -> Parsed:
    """Return what `validate` makes of a file's content. Messages call the file "the `kind`"."""
    try:
        return validate(parse_yaml(read_text(path)))
    except (ValueError, ConfigError, DataError) as error:
        reason = _first_mistake(error) if isinstance(error, ValidationError) else str(error)
        raise ConfigError(
            f"The {kind} {path} can't be used: {reason.rstrip('.')}. Correct the file."
        ) from error


def _first_mistake(error: ValidationError) -> str:
    first = error.errors()[0]
    place = ", ".join(f"item {p + 1}" if isinstance(p, int) else p for p in first["loc"])
    reason = {
        "missing": "this key is needed",
        "too_short": "it must not be empty",
        "string_type": f"{first['input']!r} must be text; put it in quotes",
        "list_type": f"{first['input']!r} must be a list, such as [a, b]",
        "dict_type": f"{first['input']!r} must hold keys, as in {{key: value}}",
    }.get(first["type"], first["msg"].removeprefix("Value error, "))
    return f"at {place}: {reason}" if place else reason

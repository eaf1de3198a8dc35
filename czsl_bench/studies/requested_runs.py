"""The keys that the files of studies and searches share."""

from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field

from czsl_bench.config import WORLDS, flatten, listed
from czsl_bench.recipes import require_known_recipe
from czsl_bench.user_files import CommaList, FileModel

# YAML reads a seed, or a folder called 2024, as a number.
Name = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Names = Annotated[list[Annotated[Name, Field(min_length=1)]], CommaList]
Settings = Annotated[  # by dotted key
    dict[str, Any],
    BeforeValidator(lambda value: {} if value is None else value),
    AfterValidator(lambda nested: dict(flatten(nested))),
]


class RequestedRuns(FileModel):
    methods: Annotated[Names, Field(min_length=1)]
    datasets: Names = ["demo"]
    backbones: Names = []  # empty: each recipe's own
    recipe: str | None = None  # None: each dataset's default
    seeds: Names = ["0"]
    worlds: Names = list(WORLDS)
    overrides: Settings = {}  # of every run

    def replaced(self, overrides: dict[str, Any], **options: Any) -> Self:
        """Put a command's options in place of the file's keys. One that is None replaces none."""
        given = {key: value for key, value in options.items() if value is not None}
        # A study plans many times, so an iterator must become a list.
        given |= {key: list(value) for key, value in given.items() if isinstance(value, Iterator)}
        own = dict(self.overrides)
        if backbones := given.get("backbones") or overrides.get("backbone.name"):
            given["backbones"] = listed("backbone", backbones)
            own.pop("backbone.name", None)
        require_known_recipe(given.get("recipe", self.recipe))
        return self.model_copy(update=given | {"overrides": own | overrides})

"""The keys that the files of studies and searches share."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from czsl_bench.config import WORLDS, flatten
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
    seeds: Names = ["0"]
    worlds: Names = list(WORLDS)
    overrides: Settings = {}  # of every run

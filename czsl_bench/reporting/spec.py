"""What a table should show. docs/paper-tables.md explains each key of a table file."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, field_validator, model_validator

from czsl_bench.config import parse_overrides
from czsl_bench.records import World
from czsl_bench.reporting.papers.read import quote_source
from czsl_bench.user_files import CommaList, FileModel, WholeNumber, as_list, read_user_file


def _latex_key(key: str) -> str:
    """Citation keys and labels reach LaTeX unescaped, so they may hold no markup."""
    if not re.fullmatch(r"[A-Za-z0-9_:./+-]*", key):
        raise ValueError(f"{key!r} may hold only letters, digits and _ : . / + -")
    return key


LatexKey = Annotated[str, AfterValidator(_latex_key)]


class RowSpec(FileModel):
    method: str
    name: str = ""
    latex: str = ""  # the name in LaTeX, which is printed as it is
    cite: Annotated[list[LatexKey], CommaList] = []
    overrides: dict[str, Any] | None = None
    version: WholeNumber | None = None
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


class TableSpec(FileModel):
    caption: str = ""
    label: LatexKey = ""
    bare: bool = False
    rows: list[RowSpec] = []
    checks: dict[str, str | None] = {}  # from a column's heading to the setting that it shows
    columns: Annotated[list[Literal["backbone", "parameters", "gflops"]], CommaList] = []
    datasets: dict[str, str] = {}  # from a name to its heading, in the order of the columns
    worlds: Annotated[list[World], CommaList] = []
    backbone: str = ""
    side_by_side: bool = False
    quote: Annotated[list[str], CommaList] = []
    optional: bool = False
    fallback: bool = False
    published: Literal["below", "only"] | None = None  # how the runs meet their papers' figures

    @field_validator("rows", mode="before")
    @classmethod
    def _read_plain_names(cls, value: Any) -> Any:
        rows = as_list(value)
        if not isinstance(rows, list):
            return rows
        return [{"method": row} if isinstance(row, str) else row for row in rows]

    @field_validator("datasets", mode="before")
    @classmethod
    def _head_by_name(cls, value: Any) -> Any:
        names = as_list(value)
        return {str(name): str(name) for name in names} if isinstance(names, list) else names

    @model_validator(mode="after")
    def _require_known_checks(self) -> Self:
        for row in self.rows:
            if unknown := sorted(row.checks.keys() - self.checks.keys()):
                raise ValueError(f"a row's check {unknown[0]!r} is not among the table's `checks`")
        return self


LEADERBOARD = TableSpec(published="below")  # applies where there is no table file


class _Tables(FileModel):
    tables: list[TableSpec]


def read_table_file(path: Path) -> list[TableSpec]:
    """Return the one table that a file describes, or those that it lists under `tables`."""
    return [
        spec.model_copy(update={"quote": [quote_source(name, path.parent) for name in spec.quote]})
        for spec in read_user_file(path, "table file", _tables)
    ]


def _tables(content: Any) -> list[TableSpec]:
    if isinstance(content, dict) and "tables" in content:
        return _Tables.model_validate(content).tables
    return [TableSpec.model_validate(content)]

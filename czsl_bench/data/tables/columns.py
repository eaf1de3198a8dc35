"""Decides which column of a table holds the image, the attribute and so on."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from czsl_bench.data.spelling import tidy
from czsl_bench.errors import ConfigError, DataError, did_you_mean

log = logging.getLogger("czsl_bench")

# Each column's own name, and the headers that stand for it where that is absent.
_SYNONYMS = {
    "image": "img file photo picture path filename filepath imagefile imagefilename imagepath "
    "imgpath photopath",
    "attribute": "attr att state adjective adj",
    "object": "obj noun category class",
    "split": "set subset partition phase",
    "group": "groupid",
}
_SHORT_NAMES = {"attr": "attribute", "obj": "object"}
REQUIRED = ("image", "attribute", "object")


class Columns:
    """Finds columns by their usual headers, or by those that the user chose with `--columns`."""

    def __init__(self, chosen: str | Mapping[str, str] | None = None) -> None:
        self._chosen: dict[str, str] = {}
        for name, header in _as_items(chosen or {}):
            column = _SHORT_NAMES.get(tidy(name), tidy(name))
            if column not in _SYNONYMS or not header.strip():
                raise ConfigError(
                    f"Can't read {name!r} in --columns.{did_you_mean(name, _SYNONYMS)} Write "
                    f"COLUMN=HEADER, with commas between, for any of {', '.join(_SYNONYMS)}."
                )
            if column in self._chosen:
                raise ConfigError(f"--columns names the {column} twice. Give it one header.")
            self._chosen[column] = header.strip()
        self._taken = {tidy(header) for header in self._chosen.values()}
        if len({tidy(self._chosen.get(column, column)) for column in REQUIRED[1:]}) == 1:
            raise ConfigError("--columns gives the attribute and the object one header. Give two.")

    def matches(self, column: str, cells: Sequence[Any]) -> list[int]:
        """Return the positions of the cells that could be the header of `column`."""
        names = [tidy(str(cell)) for cell in cells]
        if header := self._chosen.get(column):
            exact = [i for i, cell in enumerate(cells) if str(cell).strip() == header]
            return exact or [i for i, name in enumerate(names) if name == tidy(header)]
        free = {i: name for i, name in enumerate(names) if name not in self._taken}
        synonyms = {_key(name) for name in _SYNONYMS[column].split()}
        exact = [i for i, name in free.items() if name == column]
        own = [i for i, name in free.items() if _key(name) == column]
        return exact or own or [i for i, name in free.items() if _key(name) in synonyms]

    def count_required(self, cells: Sequence[Any]) -> int:
        """Return how many of the required columns a row names."""
        return sum(bool(self.matches(column, cells)) for column in REQUIRED)

    def find(self, header: Sequence[Any], place: str) -> dict[str, int]:
        """Return the position of each column that the table has."""
        names = [str(cell).strip() for cell in header]
        found = {column: self.matches(column, header) for column in _SYNONYMS}
        for column, positions in found.items():
            if len(positions) > 1:
                raise DataError(
                    f"{place}: the columns {' and '.join(repr(names[i]) for i in positions)} could "
                    f"each be the {column}. Rename one, or choose with --columns {column}=HEADER."
                )
            if not positions and column in self._chosen:
                chosen = self._chosen[column]
                raise DataError(
                    f"{place}: there is no column {chosen!r} among {names!r:.300}."
                    f"{did_you_mean(chosen, names)} Correct --columns."
                )
        if absent := [column for column in REQUIRED if not found[column]]:
            wanted = self._chosen | dict.fromkeys(absent, "HEADER")
            flag = ",".join(f"{column}={header}" for column, header in wanted.items())
            raise DataError(
                f"{place}: there is no {' or '.join(absent)} column among {names!r:.300}. "
                f"Say which header to use, with --columns {flag}"
            )
        columns = {column: positions[0] for column, positions in found.items() if positions}
        if others := [name for i, name in enumerate(names) if name and i not in columns.values()]:
            log.info("Ignoring the columns %s.", ", ".join(map(repr, others)))
        return columns


def _as_items(chosen: str | Mapping[str, str]) -> list[tuple[str, str]]:
    if not isinstance(chosen, str):
        return list(chosen.items())
    items = re.split(r",(?=[^,]*=)", chosen)  # a header may hold a comma
    return [(name, header) for name, _, header in (item.partition("=") for item in items)]


def _key(name: str) -> str:
    """Reduce "image_name" and "attributes" to "image" and "attribute"."""
    letters = re.sub(r"[\W_]", "", name)
    return letters if letters == "class" else re.sub("(?<=...)(names?|labels?|s)$", "", letters)

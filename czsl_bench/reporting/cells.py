"""Figures and names as they are printed."""

from collections.abc import Sequence
from typing import NamedTuple

from czsl_bench.records import METRICS
from czsl_bench.reporting.summary import Score

MISSING = "–"


class Cell(NamedTuple):
    value: str
    error: str = ""
    place: int = 0  # 1 for the best of its ranking and 2 for the second


def metric_cells(scores: Sequence[Score], metric: str) -> list[Cell]:
    """Write a column of one metric, with a second decimal where every AUC is small."""
    digits = 2 if metric == "AUC" and all(score.mean < 10 for score in scores) else 1
    return [
        Cell(f"{mean:.{digits}f}", "" if error is None else f"{error:.{digits}f}")
        for mean, error in scores
    ]


def score_cells(rows: Sequence[Sequence[Score]]) -> list[list[Cell]]:
    """Write rows of S, U, H and AUC."""
    columns = [metric_cells([row[i] for row in rows], name) for i, name in enumerate(METRICS)]
    return [list(cells) for cells in zip(*columns, strict=True)]


def one_line(text: str) -> str:
    """Replace line breaks and other control characters, which no format can hold in a cell."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)

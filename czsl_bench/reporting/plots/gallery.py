"""Photos with their true pair, and under it one run's top three or two runs' answers."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from PIL import Image, ImageOps

from czsl_bench.reporting.cells import one_line
from czsl_bench.reporting.plots.style import COLOURS, figure

_RIGHT, _WRONG = COLOURS[0], "#A84300"  # the palette's vermilion, darkened for text
_LINE = 11  # points between lines of text
_CELL, _PHOTO, _ROW, _TITLE, _FOOT = 1.8, 1.6, 2.8, 0.5, 0.25  # inches

Describe = Callable[[Axes, Mapping[str, Any]], list[tuple[str, bool]]]  # lines, each right or not


class Answer(NamedTuple):
    run: str
    pair: Mapping[str, Any]
    right: bool


class GalleryRow(NamedTuple):
    title: str
    photos: Sequence[Image.Image]
    cases: Sequence[Mapping[str, Any]]  # as `predict` returns them, or `truth` and `answers`


def draw_gallery(rows: Sequence[GalleryRow], path: Path) -> None:
    _draw(rows, _top_three, "the top three", path)


def draw_wins(rows: Sequence[GalleryRow], path: Path) -> None:
    _draw(rows, _answers, "each run's top pair (of its first seed)", path)


def _draw(rows: Sequence[GalleryRow], describe: Describe, what: str, path: Path) -> None:
    columns = max(len(row.cases) for row in rows)
    heights = [_ROW if row.cases else _TITLE for row in rows]
    width, height = _CELL * max(columns, 4), sum(heights) + _FOOT
    with figure(path, width, height) as drawn:
        drawn.set_layout_engine("none")  # it takes no account of the text under the photos
        for number, row in enumerate(rows):
            top = height - sum(heights[:number])
            drawn.text(0.5, (top - 0.2) / height, one_line(row.title), ha="center")
            for column, (photo, case) in enumerate(zip(row.photos, row.cases, strict=True)):
                left, bottom = (column + 0.5) * width / columns - _PHOTO / 2, top - _TITLE - _PHOTO
                box = (left / width, bottom / height, _PHOTO / width, _PHOTO / height)
                axes = drawn.add_axes(box)
                axes.imshow(ImageOps.pad(photo, (320, 320), color="white"))
                axes.set_axis_off()
                _write(axes, case["truth"], describe(axes, case))
        key = f"Under each photo: its true pair, then {what}. * marks an unseen pair."
        drawn.text(0.5, 0.08 / height, key, ha="center", size=8)


def _top_three(axes: Axes, case: Mapping[str, Any]) -> list[tuple[str, bool]]:
    right = case["correct"]
    axes.set_title("Success" if right else "Failure", color=_RIGHT if right else _WRONG, pad=3)
    return [(_name(pair), rank == case["rank"]) for rank, pair in enumerate(case["top"], start=1)]


def _answers(axes: Axes, case: Mapping[str, Any]) -> list[tuple[str, bool]]:
    return [(f"{one_line(run)}: {_name(pair)}", right) for run, pair, right in case["answers"]]


def _write(axes: Axes, truth: Mapping[str, Any], answers: Sequence[tuple[str, bool]]) -> None:
    lines = [(_name(truth), "black", "bold")]
    for text, right in answers:
        sign, colour = ("✓", _RIGHT) if right else ("✗", _WRONG)
        lines.append((f"{sign} {text}", colour, "normal"))
    size = min(8, 205 / max(len(text) for text, _, _ in lines))  # a long name still fits
    for number, (text, colour, weight) in enumerate(lines, start=1):
        where: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
        axes.annotate(
            text, (0, 0), (0, -_LINE * number), color=colour, weight=weight, size=size, **where
        )


def _name(pair: Mapping[str, Any]) -> str:
    return one_line(f"{pair['attr']} {pair['obj']}") + ("" if pair["seen"] else " *")

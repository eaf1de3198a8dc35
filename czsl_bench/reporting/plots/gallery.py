"""Photos with their true pair and their top three, successes and then failures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from PIL import Image, ImageOps

from czsl_bench.reporting.cells import one_line
from czsl_bench.reporting.plots.style import COLOURS, figure

_RIGHT, _WRONG = COLOURS[0], "#A84300"  # the palette's vermilion, darkened for text
_LINE = 11  # points between lines of text
_CELL, _PHOTO, _ROW, _FOOT = 1.8, 1.6, 2.8, 0.25  # inches


class GalleryRow(NamedTuple):
    title: str
    photos: Sequence[Image.Image]
    cases: Sequence[Mapping[str, Any]]  # as `predict` returns them for a split


def draw_gallery(rows: Sequence[GalleryRow], path: Path) -> None:
    columns = max(len(row.cases) for row in rows)
    width, height = _CELL * max(columns, 4), _ROW * len(rows) + _FOOT
    with figure(path, width, height) as drawn:
        drawn.set_layout_engine("none")  # it takes no account of the text under the photos
        for number, row in enumerate(rows):
            top = height - number * _ROW
            drawn.text(0.5, (top - 0.2) / height, one_line(row.title), ha="center")
            for column, shown in enumerate(zip(row.photos, row.cases, strict=True)):
                left, bottom = (column + 0.5) * width / columns - _PHOTO / 2, top - 0.5 - _PHOTO
                box = (left / width, bottom / height, _PHOTO / width, _PHOTO / height)
                _case(drawn.add_axes(box), *shown)
        key = "Under each photo: its true pair, then the top three. * marks an unseen pair."
        drawn.text(0.5, 0.08 / height, key, ha="center", size=8)


def _case(axes: Axes, photo: Image.Image, case: Mapping[str, Any]) -> None:
    axes.imshow(ImageOps.pad(photo, (320, 320), color="white"))
    axes.set_axis_off()
    right = case["correct"]
    axes.set_title("Success" if right else "Failure", color=_RIGHT if right else _WRONG, pad=3)
    lines = [(_name(case["truth"]), "black", "bold")]
    for rank, pair in enumerate(case["top"], start=1):
        sign, colour = ("✓", _RIGHT) if rank == case["rank"] else ("✗", _WRONG)
        lines.append((f"{sign} {_name(pair)}", colour, "normal"))
    size = min(8, 205 / max(len(text) for text, _, _ in lines))  # a long name still fits
    for number, (text, colour, weight) in enumerate(lines, start=1):
        where: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
        axes.annotate(
            text, (0, 0), (0, -_LINE * number), color=colour, weight=weight, size=size, **where
        )


def _name(pair: Mapping[str, Any]) -> str:
    return one_line(f"{pair['attr']} {pair['obj']}") + ("" if pair["seen"] else " *")

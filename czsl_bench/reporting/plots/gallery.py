"""Photos with their true pair and their top three, successes and then failures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from PIL import Image, ImageOps

from czsl_bench.reporting.layout import one_line
from czsl_bench.reporting.plots.style import COLOURS, figure

_RIGHT, _WRONG = COLOURS[0], "#A84300"  # the palette's vermilion, darkened for text
_LINE = 11  # points between lines of text


class GalleryRow(NamedTuple):
    title: str
    photos: Sequence[Image.Image]
    cases: Sequence[Mapping[str, Any]]  # as `predict` returns them for a split


def draw_gallery(rows: Sequence[GalleryRow], path: Path) -> None:
    columns = max(len(row.cases) for row in rows)
    with figure(path, max(1.8 * columns, 7), 2.75 * len(rows) + 0.25) as drawn:
        strips = drawn.subfigures(len(rows), squeeze=False)[:, 0]
        for strip, row in zip(strips, rows, strict=True):
            strip.suptitle(one_line(row.title), fontsize=9)
            for number, shown in enumerate(zip(row.photos, row.cases, strict=True), start=1):
                _case(strip.add_subplot(1, columns, number), *shown)
        strips[-1].supxlabel(
            "Under each photo: its true pair, then the top three. * unseen pair", fontsize=8
        )


def _case(axes: Axes, photo: Image.Image, case: Mapping[str, Any]) -> None:
    axes.imshow(ImageOps.pad(photo, (320, 320), color="white"))
    axes.set_axis_off()
    right = case["correct"]
    axes.set_title("Success" if right else "Failure", color=_RIGHT if right else _WRONG, pad=3)
    lines = [(_name(case["truth"]), "black", "bold")]
    for rank, pair in enumerate(case["top"], start=1):
        sign, colour = ("✓", _RIGHT) if rank == case["rank"] else ("✗", _WRONG)
        lines.append((f"{sign} {_name(pair)}", colour, "normal"))
    size = min(8, 200 / max(len(text) for text, _, _ in lines))  # a long name still fits
    for number, (text, colour, weight) in enumerate(lines, start=1):
        where: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
        axes.annotate(
            text, (0, 0), (0, -_LINE * number), color=colour, weight=weight, size=size, **where
        )


def _name(pair: Mapping[str, Any]) -> str:
    return one_line(f"{pair['attr']} {pair['obj']}") + ("" if pair["seen"] else " *")

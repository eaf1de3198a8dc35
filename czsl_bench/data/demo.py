"""The demo dataset: patterned shapes, drawn on first use.

Colour, size, tilt and the clutter behind a shape vary at random and say nothing of its label.
"""

import colorsys
import math
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image, ImageDraw

from czsl_bench.data.layout import METADATA, write_layout
from czsl_bench.runtime.files import cache_root, writing_to

_VERSION = 1  # raise it when the drawing changes
_SIDE = 256  # drawn large, then halved for smooth edges

ATTRS = ("barred", "dashed", "meshed", "speckled", "wavy")
OUTLINES = {
    "chevron": [(-1, -0.7), (0, -0.1), (1, -0.7), (1, 0.25), (0, 0.9), (-1, 0.25)],
    "hourglass": [(-0.8, -1), (0.8, -1), (0.3, 0), (0.8, 1), (-0.8, 1), (-0.3, 0)],
    "kite": [(0, -1.05), (0.85, -0.35), (0, 1.15), (-0.85, -0.35)],
    "trapezoid": [(-0.5, -0.7), (0.5, -0.7), (1.05, 0.7), (-1.05, 0.7)],
}
# A row per attribute and a column per object: seen, unseen in val or test, or open world only.
_ROLES = ("ssvt", "tssv", "-tss", "svts", "s-sv")
_IMAGES_PER_PAIR = {"train": {"s": 20}, "val": {"s": 4, "v": 10}, "test": {"s": 6, "t": 15}}


def prepare(data_root: Path) -> Path:
    """Return the demo's folder in the cache, drawing it if any of it is missing."""
    folder = cache_root() / f"demo-v{_VERSION}"
    records = grid_records(ATTRS, OUTLINES, _ROLES, _IMAGES_PER_PAIR)
    files = [folder / METADATA, *(folder / "images" / record["image"] for record in records)]
    with writing_to(folder):
        (folder / "images").mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            if not all(file.exists() for file in files):
                (folder / METADATA).unlink(missing_ok=True)
                for seed, record in enumerate(records):
                    image = draw(record["attr"], record["obj"], np.random.default_rng(seed))
                    image.save(folder / "images" / record["image"])
                write_layout(folder, records)
    return folder


def grid_records(
    attrs: Iterable[str],
    objs: Collection[str],
    roles: Iterable[str],
    images_per_pair: Mapping[str, Mapping[str, int]],
) -> list[dict[str, str]]:
    """Return the records of a drawn dataset, given each pair's role and each role's images."""
    rows = list(zip(attrs, roles, strict=True))
    return [
        {"image": f"{split}_{attr}_{obj}_{i}.png", "attr": attr, "obj": obj, "set": split}
        for split, counts in images_per_pair.items()
        for attr, row in rows
        for obj, role in zip(objs, row, strict=True)
        for i in range(counts.get(role, 0))
    ]


def draw(attr: str, obj: str, rng: np.random.Generator) -> Image.Image:
    """Draw one shape filled with one pattern."""
    image = Image.new("RGB", (_SIDE, _SIDE), _colour(rng, 0.15, 0.9))
    pen = ImageDraw.Draw(image)
    for x, y, radius in rng.uniform((0, 0, 4), (_SIDE, _SIDE, 14), (8, 3)):
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), _colour(rng, 0.3, 0.8))

    turn = rng.uniform(-0.5, 0.5)
    rotation = np.array([[math.cos(turn), math.sin(turn)], [-math.sin(turn), math.cos(turn)]])
    corners = np.array(OUTLINES[obj]) * rng.uniform(0.3, 0.4, 2) @ rotation
    outline = ((corners + rng.uniform(0.44, 0.56, 2)) * _SIDE).flatten().tolist()
    inside = Image.new("L", image.size)
    ImageDraw.Draw(inside).polygon(outline, fill=255)

    ink = _colour(rng, 0.8, 0.45)
    fill = np.where(_pattern(attr, rng)[..., None], ink, _colour(rng, 0.35, 1.0))
    image.paste(Image.fromarray(fill.astype("uint8")), mask=inside)
    pen.polygon(outline, outline=ink, width=4)
    return image.reduce(2)


def _pattern(attr: str, rng: np.random.Generator) -> np.ndarray:
    """Return where the ink goes; u and v count the pattern's periods along two tilted axes."""
    y, x = np.mgrid[:_SIDE, :_SIDE] / rng.uniform(18, 26)
    turn = rng.uniform(0, math.pi)
    u, v = x * math.cos(turn) + y * math.sin(turn), y * math.cos(turn) - x * math.sin(turn)
    return {
        "barred": u % 1 < 0.35,
        "dashed": (u % 1 < 0.3) & ((v / 1.5 + np.floor(u) / 2) % 1 < 0.6),
        "meshed": (u % 1 < 0.2) | (v % 1 < 0.2),
        "speckled": np.hypot(u % 1 - 0.5, (v + np.floor(u) / 2) % 1 - 0.5) < 0.25,
        "wavy": (u + 0.25 * np.sin(4 * v)) % 1 < 0.35,
    }[attr]


def _colour(rng: np.random.Generator, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(int(255 * c) for c in colorsys.hsv_to_rgb(rng.random(), saturation, value))

"""A dataset of four colours by four polygons, half of whose pairs are unseen."""

from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from czsl_bench.api import cache_root, write_layout

COLOURS = ("blue", "green", "orange", "purple")
SIDES = {"triangle": 3, "square": 4, "pentagon": 5, "hexagon": 6}
# Images per split for each diagonal of the grid: two are seen, and val and test have one each.
SEEN = {"train": 8, "val": 2, "test": 3}
DIAGONALS = (SEEN, SEEN, {"val": 4}, {"test": 6})


def prepare(data_root: Path) -> Path:
    """Return the dataset's folder, drawing it the first time."""
    folder = cache_root() / "polygons-v1"
    if any(folder.glob("metadata_*")):  # `write_layout` writes it last
        return folder
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rng, records = np.random.default_rng(0), []
    for (row, attr), (column, obj) in product(enumerate(COLOURS), enumerate(SIDES)):
        for split, count in DIAGONALS[(row + column) % len(DIAGONALS)].items():
            for number in range(count):
                name = f"{split}_{attr}_{obj}_{number}.png"
                draw(attr, SIDES[obj], rng).save(folder / "images" / name)
                records.append({"image": name, "attr": attr, "obj": obj, "set": split})
    write_layout(folder, records)
    return folder


def draw(colour: str, sides: int, rng: np.random.Generator) -> Image.Image:
    image = Image.fromarray(rng.integers(190, 256, (128, 128, 3), dtype=np.uint8))
    x, y, radius, turn = rng.uniform((48, 48, 24, 0), (80, 80, 46, 360)).tolist()
    ImageDraw.Draw(image).regular_polygon((x, y, radius), sides, rotation=turn, fill=colour)
    return image

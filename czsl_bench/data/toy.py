"""A dataset of a few dozen tiny images, for checks and tests.

Its sizes all differ (4 attributes, 5 objects, 9 seen and 14 closed-world pairs), so that a
swapped axis fails. Some names take several tokens, and "orange" is an attribute and an object.
"""

from pathlib import Path

import numpy as np
from PIL import Image

from czsl_bench.data.demo import grid_records
from czsl_bench.data.layout import write_layout

ATTRS = ("Faux.Leather", "old", "orange", "wet")
OBJS = ("car", "cat", "orange", "traffic_light", "tree")
# A row per attribute and a column per object: seen, unseen in val or test, or open world only.
_ROLES = ("ssv-t", "-sst-", "vt-ss", "s-s-s")
_IMAGES_PER_PAIR = {"train": {"s": 3}, "val": {"s": 1, "v": 4}, "test": {"s": 1, "t": 4}}


def write_toy_dataset(folder: Path) -> Path:
    """Write the dataset. An image's top half shows its attribute and its bottom half its object."""
    rng = np.random.default_rng(0)
    looks = rng.uniform(0, 255, (len(ATTRS) + len(OBJS), 2, 4, 3)).repeat(8, 1).repeat(8, 2)
    records = grid_records(ATTRS, OBJS, _ROLES, _IMAGES_PER_PAIR)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for record in records:
        halves = looks[ATTRS.index(record["attr"])], looks[len(ATTRS) + OBJS.index(record["obj"])]
        pixels = np.concatenate(halves) + rng.normal(0, 25, (32, 32, 3))
        Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(
            folder / "images" / record["image"]
        )
    write_layout(folder, records)
    return folder

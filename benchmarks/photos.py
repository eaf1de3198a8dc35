"""Synthetic JPEG files, which cost about as much to decode as photos of their size."""

from pathlib import Path

import numpy as np
from PIL import Image

SIZE = (480, 360)


def write_photos(folder: Path, count: int, size: tuple[int, int] = SIZE) -> tuple[str, ...]:
    """Write `count` different images into `folder`, and return their names."""
    rng, names = np.random.default_rng(0), tuple(f"{i}.jpg" for i in range(count))
    for name in names:
        coarse = rng.integers(256, size=(45, 60, 3), dtype=np.uint8)
        Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC).save(folder / name)
    return names

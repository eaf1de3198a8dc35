"""Finds the validation and test images that an earlier split gives away."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from czsl_bench.data.split_files import SPLITS


class Placed(NamedTuple):
    """An image in its split."""

    path: str | Path
    split: str
    pixel_hash: str
    group: str | None


def find_leaks(images: Iterable[Placed]) -> list[str]:
    """Name each image whose pixels or group are in an earlier one of train, val and test."""
    by_pixels: dict[str, Placed] = {}
    by_group: dict[str | None, Placed] = {}
    leaks = []
    for image in sorted(images, key=lambda image: SPLITS.index(image.split)):
        copy = by_pixels.setdefault(image.pixel_hash, image)
        related = by_group.setdefault(image.group, image)
        if copy.split != image.split:
            leaks.append(
                f"the {image.split} image {image.path} is the {copy.split} image {copy.path}"
            )
        elif image.group and related.split != image.split:
            leaks.append(
                f"the {image.split} image {image.path} shares the group {image.group!r} with the "
                f"{related.split} image {related.path}"
            )
    return leaks

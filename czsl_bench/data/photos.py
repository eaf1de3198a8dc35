"""Decodes photos as people save them."""

import os
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from czsl_bench.data.limits import MAX_PIXELS
from czsl_bench.errors import DataError
from czsl_bench.runtime.files import reading, user_path
from czsl_bench.runtime.progress import progress

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif"}
SUFFIXES |= {".bmp", ".gif", ".tif", ".tiff", ".jp2", ".ppm", ".pgm"}

# What file managers, archivers and NAS systems keep beside photos, in lower case.
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "$recycle.bin", "system volume information"}
_CLUTTER |= {"@eadir", "@__thumb", "@recycle", "@recently-snapshot", "#recycle", "#snapshot"}
_CLUTTER |= {"thumbs", "_thumbs", "thumbnails", "_thumbnails"}


def open_image(path: Path) -> Image.Image:
    """Return a photo as a viewer shows it: upright, 8-bit RGB, on white where transparent."""
    try:
        return _decoded(path)
    except Exception as error:  # a decoder may raise anything on a damaged file
        raise DataError(
            f"The image {path} can't be read: {_reason(error)}. "
            "Replace it, or take it out of the dataset."
        ) from error


def find_photos(given: Iterable[str | Path]) -> list[Path]:
    """Return these files and the photos under these folders; one that can't be read is an error."""
    paths: list[Path] = []
    for path in map(user_path, given):
        with reading(path):
            found = [f for f in path.rglob("*") if _is_photo(f, path)] if path.is_dir() else [path]
        if not found:
            raise DataError(f"{path} holds no photos. Name photos, or a folder that has some.")
        paths += sorted(found)
    if faults := find_unreadable(paths):
        named = "".join(f"\n  {path}: {fault}" for path, fault in list(faults.items())[:10])
        raise DataError(f"Can't read {len(faults)} of the photos. Replace or leave out:{named}")
    return paths


def is_clutter(name: str) -> bool:
    """Say whether a file or folder is hidden, or holds thumbnails, snapshots or deleted files."""
    return name.startswith(".") or name.lower() in _CLUTTER


def _is_photo(file: Path, folder: Path) -> bool:
    hidden = any(is_clutter(part) for part in file.relative_to(folder).parts)
    return file.suffix.lower() in SUFFIXES and file.is_file() and not hidden


def find_unreadable(paths: Sequence[Path]) -> dict[Path, str]:
    """Decode every photo, and return what is wrong with each one that `open_image` would refuse."""
    faults: dict[Path, str] = {}
    with (
        warnings.catch_warnings(action="ignore"),
        ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool,
        progress("Checking images", len(paths), "image") as bar,
    ):
        for start in range(0, len(paths), 256):  # in short rounds, so that Ctrl-C is heard
            some = paths[start : start + 256]
            faults |= {p: f for p, f in zip(some, pool.map(_fault, some), strict=True) if f}
            bar.update(len(some))
    return faults


def _fault(path: Path) -> str | None:
    try:
        _decoded(path)
    except Exception as error:
        return _reason(error)
    return None


def _decoded(path: Path) -> Image.Image:
    if not path.is_file():
        raise ValueError("the file is missing")
    with Image.open(path) as file:
        if file.width * file.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if file.format == "EPS":  # a program, which Pillow would hand to Ghostscript
            raise UnidentifiedImageError
        return as_shown(file)


def as_shown(file: Image.Image) -> Image.Image:
    image = file.copy()
    with suppress(Exception):  # a viewer shows a photo whatever is wrong with its EXIF block
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        image = _eight_bit(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _eight_bit(grey: Image.Image) -> Image.Image:
    """`convert` would clip 16-bit grey to white, and round floating-point grey to black."""
    values = np.nan_to_num(np.asarray(grey))
    white = 65535 if grey.mode != "F" else 1 if values.max() < 2 else 255
    levels = (values / white * 255).round().clip(0, 255).astype("uint8")
    if "transparency" in grey.info:
        levels[values == grey.info["transparency"]] = 255
    return Image.fromarray(levels)


def _reason(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it is over the limit of {MAX_PIXELS // 10**6} megapixels"
    if isinstance(error, UnidentifiedImageError):
        return "it is damaged, or in a format such as HEIC that must be saved as JPEG or PNG first"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__

"""Decodes photos as people save them."""

import hashlib
import os
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from czsl_bench.data.limits import MAX_PIXELS, MAX_PNG_NOTE_BYTES
from czsl_bench.errors import DataError, ImageError
from czsl_bench.runtime.files import is_lfs_pointer, reading, user_path
from czsl_bench.runtime.progress import progress

PngImagePlugin.MAX_TEXT_CHUNK = MAX_PNG_NOTE_BYTES  # Pillow's 1 MiB is below many a print profile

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
        raise ImageError(
            f"The image {path} can't be read: {_reason(error, path)}. "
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
    _, faults = decode_photos(paths)
    if faults:
        named = "".join(f"\n  {path}: {fault}" for path, fault in list(faults.items())[:10])
        raise DataError(f"Can't read {len(faults)} of the photos. Replace or leave out:{named}")
    return paths


def is_clutter(name: str) -> bool:
    """Say whether a file or folder is hidden, or holds thumbnails, snapshots or deleted files."""
    return name.startswith(".") or name.lower() in _CLUTTER


def _is_photo(file: Path, folder: Path) -> bool:
    hidden = any(is_clutter(part) for part in file.relative_to(folder).parts)
    return file.suffix.lower() in SUFFIXES and file.is_file() and not hidden


def decode_photos(paths: Sequence[Path]) -> tuple[dict[Path, str], dict[Path, str]]:
    """Return the hash of each photo's pixels, and the fault of each that `open_image` refuses."""
    hashes: dict[Path, str] = {}
    faults: dict[Path, str] = {}
    with (
        warnings.catch_warnings(action="ignore"),
        ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool,
        progress("Checking images", len(paths), "image") as bar,
    ):
        for start in range(0, len(paths), 256):  # in short rounds, so that Ctrl-C is heard
            jobs = {path: pool.submit(_pixel_hash, path) for path in paths[start : start + 256]}
            for path, job in jobs.items():
                try:
                    hashes[path] = job.result()
                except Exception as error:
                    faults[path] = _reason(error, path)
            bar.update(len(jobs))
    return hashes, faults


def _pixel_hash(path: Path) -> str:
    image = _decoded(path)
    return f"{image.width} {hashlib.sha256(image.tobytes()).hexdigest()[:20]}"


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


def _reason(error: Exception, path: Path) -> str:
    if is_lfs_pointer(path):
        return "it is a Git LFS pointer, so run `git lfs pull` in its repository"
    if isinstance(error, Image.DecompressionBombError):
        return f"it is over the limit of {MAX_PIXELS // 10**6} megapixels"
    if isinstance(error, UnidentifiedImageError):
        return "it is damaged, or in a format such as HEIC that must be saved as JPEG or PNG first"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__

"""Shows and clears the cached features and photos, without importing torch."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from czsl_bench.runtime.files import cache_root, writing_to

ABOUT_FILE = "about.txt"


@dataclass(frozen=True)
class CacheEntry:
    """The features of one trunk, or photos in one preprocessing, for any number of datasets."""

    folder: Path
    about: str
    size_bytes: int


def features_root() -> Path:
    return cache_root() / "features"


def augmented_root() -> Path:
    return cache_root() / "augmented"


def photos_root() -> Path:
    return cache_root() / "photos"


def used_bytes(folder: Path) -> int:
    size = 0
    for file in folder.rglob("*.*"):
        with suppress(FileNotFoundError):  # a run may be renaming it
            size += file.stat().st_size
    return size


def cache_contents() -> list[CacheEntry]:
    """Return what the cache holds."""
    entries = []
    roots = features_root(), augmented_root(), photos_root()
    for about in sorted(path for root in roots for path in root.glob(f"*/{ABOUT_FILE}")):
        text = about.read_text(encoding="utf-8", errors="replace")
        entries.append(CacheEntry(about.parent, text, used_bytes(about.parent)))
    return entries


def clear_cache() -> int:
    """Delete the cached features, photos and hashes, and nothing else; return the bytes freed."""
    entries = cache_contents()
    for entry in entries:
        with writing_to(entry.folder):
            shutil.rmtree(entry.folder)
    shutil.rmtree(cache_root() / "hashes", ignore_errors=True)
    return sum(entry.size_bytes for entry in entries)

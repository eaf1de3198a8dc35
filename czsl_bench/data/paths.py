"""Paths that come from a file, and folders that appear only once they are whole."""

import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from czsl_bench.runtime.files import writing_to

_ABSOLUTE = re.compile("/|[A-Za-z]:/")


def contained(name: str) -> str | None:
    """Return `name` with forward slashes, or None if it could lead out of its folder."""
    name = name.replace("\\", "/")
    if "\0" in name or ".." in name.split("/") or _ABSOLUTE.match(name):
        return None
    return None if ":" in name and Path(name).anchor else name  # Windows reads "C:x" as a drive


@contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """Yield a new hidden folder in `parent`, which is removed afterwards."""
    folder = parent / f".partial-{uuid.uuid4().hex[:8]}"
    try:
        with writing_to(parent):
            folder.mkdir(parents=True)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def move_in(staged: Path, target: Path) -> None:
    """Give `target` what it lacks of `staged`. No file that it has is replaced."""
    with writing_to(target):
        if not target.exists():
            staged.rename(target)
        elif staged.is_dir():
            # Files go last, since the metadata is what marks a dataset as whole.
            for child in sorted(staged.iterdir(), key=Path.is_file):
                move_in(child, target / child.name)

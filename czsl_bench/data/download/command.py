"""`czsl-bench data download`"""

import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from filelock import FileLock, Timeout

from czsl_bench.data.check import check_dataset
from czsl_bench.data.download.parts import Part, choose_parts, gather
from czsl_bench.data.layout import read_dataset
from czsl_bench.data.lookup import usual_folders
from czsl_bench.data.paths import move_in, staging
from czsl_bench.data.split_files import missing_parts, resolve_data_root
from czsl_bench.errors import ConfigError, DataError, ResourceError, did_you_mean
from czsl_bench.recipes import read_yaml
from czsl_bench.registry import Registry
from czsl_bench.runtime.files import shipped_folder, user_path, writing_to

log = logging.getLogger("czsl_bench")

_GLOVE = "glove"


def download_dataset(
    name: str,
    *,
    data_root: str | Path | None = None,
    archives: str | Path | Iterable[str | Path] = (),
    sources: str | Iterable[str] = (),
    registry: Registry | None = None,
) -> dict[str, Any]:
    """Put a dataset, or "glove", under the data root, unless it is there already.

    `archives` are files fetched by hand, and `sources` are `[PART=]URL`s that replace the card's.
    Returns what `check_dataset` does; for the vectors, only their `name` and `folder`.
    """
    registry, root = registry or Registry(), resolve_data_root(data_root)
    specs = {entry.spec.name: entry.spec for entry in registry.entries("datasets")}
    cards = {each: spec.card for each, spec in specs.items() if "download" in spec.card}
    cards[_GLOVE] = read_yaml(shipped_folder("_cards", "datasets") / "files" / "glove.yaml")
    if name in specs and (specs[name].prepare or name not in cards):
        return check_dataset(name, data_root=root, registry=registry)  # or it names the source
    if name not in cards:
        raise ConfigError(
            f"There is no download for {name!r}.{did_you_mean(name, cards)} "
            f"Choose one of: {', '.join(cards)}."
        )
    card = cards[name]
    parts = choose_parts(card["download"]["parts"], _several(sources))
    for fact in ("source", "credit", "licence"):
        log.info("%s: %s", fact.capitalize(), card.get(fact, "not stated"))

    if name == _GLOVE:
        target = root / name
        is_there = all((target / file).is_file() for file in parts[0].holds)
    else:
        target = usual_folders(specs[name], root)[0]
        is_there = not missing_parts(target) and any((target / "images").iterdir())
    if is_there:
        log.info("%s is there already, and stays as it is. Move it away to fetch it anew.", target)
    else:
        given = [user_path(path) for path in _several(archives)]
        _install(name, card, parts, given, target)
    if name == _GLOVE:
        return {"name": name, "folder": str(target)}
    return check_dataset(name, data_root=root, registry=registry)


def _install(
    name: str, card: Mapping[str, Any], parts: Sequence[Part], archives: list[Path], target: Path
) -> None:
    """Build the folder apart from `target`, so that a failure leaves that as it was."""
    # Nothing can be renamed into a folder that is mounted or linked from another disk.
    root = target if target.is_dir() and _disk(target) != _disk(target.parent) else target.parent
    with _downloads(root, name) as downloads, staging(downloads) as folder:
        gather(parts, archives, folder, downloads)
        if arrange := card["download"].get("arrange"):
            with writing_to(target):
                resolve_name(arrange)(folder)
        if name != _GLOVE:
            _verify(name, card, folder)
        move_in(folder, target)


def _disk(folder: Path) -> int:
    return folder.stat().st_dev


def _verify(name: str, card: Mapping[str, Any], folder: Path) -> None:
    """Refuse what is plainly not the dataset; lesser flaws are for the check that follows."""
    try:
        dataset = read_dataset(folder)
        for split in dataset.splits:
            if not any(path.is_file() for path in split.paths):
                raise DataError(f"They hold no {split.name} image, such as {split.images[0]}.")
        if card.get("content_hash") and card["content_hash"] != dataset.content_hash:
            raise DataError("The images differ from those that the card describes.")
    except DataError as error:
        cause = str(error).replace(str(folder), name)
        raise DataError(
            f"The archives don't make {name}. {cause} Try others, with --source or --from."
        ) from error


@contextmanager
def _downloads(root: Path, name: str) -> Iterator[Path]:
    """Yield the folder that keeps one download's archives until it has succeeded."""
    folder = root / ".downloads" / name
    with writing_to(root):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(folder.with_name(f"{name}.lock")).acquire(timeout=0)
        except Timeout:
            raise ResourceError(
                f"Another process is downloading {name} into {root}. Wait for it to end."
            ) from None
    with lock:
        for left in folder.glob(".partial-*"):  # by a process that was killed
            shutil.rmtree(left, ignore_errors=True)
        try:
            yield folder
            for own in folder.iterdir():  # a file here is one that the user fetched by hand
                if own.is_dir():
                    shutil.rmtree(own, ignore_errors=True)
        finally:
            with suppress(OSError):
                folder.rmdir()


def _several(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | Path) else list(given)

"""The archives that make up a download, and where each may come from."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from czsl_bench.data.download.archives import Archive
from czsl_bench.data.download.fetch import fetch
from czsl_bench.data.paths import move_in, staging
from czsl_bench.errors import ConfigError, DataError
from czsl_bench.runtime.files import hash_json, writing_to

log = logging.getLogger("czsl_bench")


@dataclass(frozen=True)
class Part:
    """One archive. It `holds` these paths, under any top folder; `sources` are tried in order."""

    name: str
    holds: Sequence[str]
    sources: Sequence[str]


def choose_parts(on_card: Mapping[str, Any], sources: Iterable[str]) -> list[Part]:
    """Return a card's parts. A user's `[PART=]URL`s replace the sources of their part."""
    parts = [Part(name, **fields) for name, fields in on_card.items()]
    chosen: dict[str, list[str]] = {}
    for source in sources:
        name, _, url = source.partition("=")
        if "://" in name or not url:
            name, url = parts[0].name if len(parts) == 1 else "", source
        if name not in on_card:
            raise ConfigError(
                f"Can't tell which archive the source {source!r} is. "
                f"Write it as {' or '.join(f'{each}=URL' for each in on_card)}."
            )
        if not url.lower().startswith(("http://", "https://")):
            raise ConfigError(f"The source {url!r} is no http(s) address. For a file, use --from.")
        chosen.setdefault(name, []).append(url)
    return [replace(part, sources=chosen.get(part.name, part.sources)) for part in parts]


def gather(parts: Sequence[Part], archives: Iterable[Path], folder: Path, downloads: Path) -> None:
    """Unpack every part into `folder`: from the user's `archives`, or else from its sources."""
    left = list(parts)
    for path in archives:
        try:
            with ExitStack() as closing:
                archive = Archive(path, str(path), closing)
                held = [part for part in parts if archive.find(part.holds) is not None]
                if not held:
                    needs = " or ".join(" and ".join(part.holds) for part in parts)
                    raise DataError(f"{path} does not hold {needs}.")
                for part in [part for part in left if part in held]:
                    archive.unpack(part.holds, folder)
                    left.remove(part)
        except DataError as error:
            usual = " and ".join(part.sources[0] for part in parts)
            raise DataError(f"{error} Give --from a whole copy of {usual}.") from error
    for part in left:
        _download(part, folder, downloads)


def _download(part: Part, folder: Path, downloads: Path) -> None:
    failures = []
    for url in part.sources:
        log.info("Fetching %s", url)
        own = downloads / hash_json(url)  # bytes from two addresses must never be joined
        try:
            _unpack_download(part, fetch(url, own), url, folder)
            return
        except DataError as error:
            failures.append(str(error))
            if len(failures) < len(part.sources):
                log.warning("%s Trying the next source.", error)
    raise DataError(
        f"No source gave the {part.name}. {' '.join(failures)} Run this again to go on, name "
        f"another address with --source {part.name}=URL, or fetch the archive by hand and give it "
        "with --from."
    )


def _unpack_download(part: Part, path: Path, url: str, folder: Path) -> None:
    try:
        # A folder of its own, so that half of a bad archive never mixes with the next source's.
        with ExitStack() as closing, staging(folder.parent) as unpacked:
            Archive(path, url, closing).unpack(part.holds, unpacked)
            move_in(unpacked, folder)
    except DataError as error:
        # The archive may be mostly sound. It is moved so that a rerun can fetch a fresh one.
        kept = path.parent.with_name(f"refused-{path.parent.name}") / path.name
        with writing_to(kept):
            kept.parent.mkdir(exist_ok=True)
            path.replace(kept)
        raise DataError(f"{error} It is kept as {kept}, to repair and give with --from.") from error

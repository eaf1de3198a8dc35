"""Finds runs in a results folder, by their identity or by a path that the user gives."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from czsl_bench.config import EXECUTION_KEYS, flatten
from czsl_bench.errors import ConfigError, DataError
from czsl_bench.records import RECORD_FILE, Record, read_record
from czsl_bench.runs.folder import RunFolder, run_folder
from czsl_bench.runtime.files import reading, user_path

if TYPE_CHECKING:  # it needs torch
    from czsl_bench.runs.identity import Identity


def locate(out: Path, identity: Identity) -> RunFolder:
    names = identity.dataset, identity.backbone, identity.method
    return run_folder(out, *names, identity.config_hash, identity.seed)


def as_stored(out: Path, identity: Identity) -> Identity:
    """Return the identity that the run has in `out`.

    An experiment that an earlier release stored keeps its hash, which lacks the code or a plugin
    backbone's weights, as long as its records state the same of both.
    """
    today, *earlier = identity.spellings()
    if not earlier or locate(out, today).path.exists():
        return today
    for form in earlier:
        own = locate(out, form)
        seeds = (
            [own.path]
            if own.record_file.exists()
            else own.path.parent.glob(f"{form.config_hash}-*")
        )
        for path in seeds:
            with suppress(DataError):
                if is_made_by(read_record(path / RECORD_FILE), identity):
                    return form
    return today


def is_made_by(record: Record, identity: Identity) -> bool:
    """Say whether a record states the code and the backbone's weights of `identity`."""
    weights = {record.backbone_hash, identity.backbone_hash} - {None}
    return record.code == identity.code_hash and len(weights) < 2


def find_records(run: str | Path) -> list[Path]:
    """Return the record of a run, given it or its folder, or else every record under a folder."""
    path = user_path(run)
    path = path.parent if path.name == RECORD_FILE else path
    own = path / RECORD_FILE
    with reading(path):
        found = [own] if own.is_file() else sorted(path.glob(f"**/{RECORD_FILE}"))
    if not found:
        raise DataError(
            f"{path} is not the folder of a finished run. Give one that holds {RECORD_FILE}; "
            "`czsl-bench list runs` shows them."
        )
    return found


def find_run_folder(run: str | Path) -> Path:
    """Return a finished run's folder, given it, its record, or a folder that holds no other run."""
    found = find_records(run)
    if len(found) > 1:
        found = without_superseded({path: read_record(path) for path in found})
    return only_run(run, found)


def only_run(given: str | Path, found: list[Path]) -> Path:
    """Return the folder of the one record that was found under `given`."""
    if len(found) > 1:
        raise ConfigError(f"{given} holds {len(found)} runs. Name one, such as {found[0].parent}.")
    if RunFolder(found[0].parent).is_half_rewritten:
        raise DataError(f"{found[0].parent} is half rewritten. Repeat its `run` command first.")
    return found[0].parent


def without_superseded(
    records: Mapping[Path, Record], *, keep_first_scoring: bool = False
) -> list[Path]:
    """Leave out what repeating a command has left behind.

    That is the runs of a method's earlier code, and one of two scorings of a model: the first had
    an earlier release's default mask, and the second has today's.
    """
    method = attrgetter("method", "backbone", "external")
    by_age = sorted(records.values(), key=attrgetter("code_order"))
    newest = {method(record): record.code for record in by_age}
    kept = {
        path: record for path, record in records.items() if record.code == newest[method(record)]
    }
    twins = [
        (first, second)
        for first in kept
        for second in kept
        if _is_scored_again(kept[first], kept[second])
    ]
    left_out = {second if keep_first_scoring else first for first, second in twins}
    return [path for path in kept if path not in left_out]


def _is_scored_again(first: Record, second: Record) -> bool:
    """Say whether two runs differ only in that the first has an earlier release's default mask."""
    run = attrgetter("method", "method_version", "seed", "split_hash", "content_hash")
    if first.started or run(first) != run(second):
        return False
    before, now = (dict(flatten(record.as_dict()["config"])) for record in (first, second))
    # A key that the first lacks was added later, and counts only if it was set.
    keys = (before.keys() | second.recipe.changes.keys()) - EXECUTION_KEYS
    differing = {key: before.get(key) for key in keys if before.get(key) != now.get(key)}
    is_default = second.recipe.changes.get("eval.feasibility", "none") == "none"
    return is_default and differing == {"eval.feasibility": "backbone"}

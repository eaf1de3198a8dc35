"""Relates edited code to the code of a method's earlier runs, and keeps what `--same-code` says."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from czsl_bench.errors import DataError, ResourceError, some_of
from czsl_bench.records import RELEASED, Record
from czsl_bench.runs.code.hashing import Code
from czsl_bench.runs.folder import RunFolder, folder_name
from czsl_bench.runs.identity import Identity
from czsl_bench.runtime.files import reading, write_text

log = logging.getLogger("czsl_bench")

SEARCHES = ".tune"  # the folder in which `tune` keeps its trials


class _Earlier(NamedTuple):
    started: str  # or repeated; empty, and so the oldest, if the run does not say
    code_hash: str
    is_finished: bool
    folder: Path


def _note(out: Path, method: str, code: Code) -> Path:
    return out / ".same-code" / f"{folder_name(method)}-{code.digest}"


def as_declared(out: Path, method: str, code: Code) -> Code:
    """Give the code the hash of the earlier one that a `--same-code` has tied it to, if any."""
    note = _note(out, method, code)
    with reading(note):
        if code.hash == RELEASED or not note.is_file():
            return code
        return replace(code, hash=note.read_text(encoding="utf-8").strip(), is_declared_same=True)


def keep_declared(out: Path, method: str, code: Code) -> None:
    """Let later commands, and this one's jobs, know of a `--same-code`."""
    note = _note(out, method, code)
    if code.is_declared_same and not note.is_file():
        write_text(note, f"{code.hash}\n")


def note_return(out: Path, method: str, backbone: str, code: Code) -> None:
    """If an edit was undone, make this code the newest again, for tables and `--same-code`."""
    runs = _earlier_runs(out, method, backbone)
    own = [RunFolder(run.folder) for run in runs if run.is_finished and run.code_hash == code.hash]
    if not own or max(runs).code_hash == code.hash:
        return
    log.info("%s is back at an earlier code, whose runs are used.", method)
    try:
        for folder in own:
            if not folder.is_running():  # that command writes a new record
                with folder.amending() as record:
                    record["repeated"] = code.read_at
    except ResourceError:
        log.warning(
            "%s can't be written to, so tables show this code only with `leaderboard --code %s`.",
            out,
            code.hash,
        )


def note_search(folder: Path, identity: Identity, code: Code) -> None:
    """Say whose trials a search holds, so that `--same-code` keeps them before it has a winner."""
    if not (search := RunFolder(folder)).sources():
        about = {"method": identity.method, "backbone": identity.backbone}
        search.write_sources(about | {"started": code.read_at, "code_hash": code.hash})


def after_edit(out: Path, method: str, backbone: str, code: Code, same_code: bool) -> Code:
    """Return the code that the runs belong to, and say what an edit is about to cost."""
    code = as_declared(out, method, code)
    if code.hash != code.digest:
        return code
    runs = _earlier_runs(out, method, backbone)
    own = [run for run in runs if run.code_hash == code.hash]
    last = max((run for run in runs if run not in own), default=None)
    if last is None or (own and not same_code):
        return code
    if not same_code:
        log.info(
            "The code of %s has changed%s, so it trains anew; its earlier runs are kept. "
            "If the edit moves no score, stop and add --same-code.",
            method,
            _changed_files(code, RunFolder(last.folder)),
        )
        return code
    if finished := [run.folder for run in own if run.is_finished]:
        log.warning(
            "--same-code is left out for %s, whose present code has finished runs of its own. "
            "To use the earlier code's, first delete these, such as %s.",
            method,
            finished[0],
        )
        return code
    log.info("%s counts as the code of %s, and keeps its runs.", method, last.folder)
    return replace(code, hash=last.code_hash, is_declared_same=True)


def _earlier_runs(out: Path, method: str, backbone: str) -> list[_Earlier]:
    """Return the method's searches, and its runs that have a record or weights."""
    found = []
    for path in out.glob(f"*/{folder_name(backbone)}/{folder_name(method)}/*-seed*"):
        folder = RunFolder(path)
        try:
            record = folder.record(Record)
        except DataError:
            continue
        if record and record.code:
            found.append(_Earlier(*record.code_order, True, path))
        elif folder.has_weights() and "code_hash" in (sources := folder.sources()):
            found.append(_Earlier(sources["started"], sources["code_hash"], False, path))
    for path in out.glob(f"{SEARCHES}/*"):
        sources = RunFolder(path).sources()
        if (sources.get("method"), sources.get("backbone")) == (method, backbone):
            found.append(_Earlier(sources["started"], sources["code_hash"], False, path))
    return found


def _changed_files(code: Code, earlier: RunFolder) -> str:
    before = earlier.sources().get("code_files")
    if before is None:
        return ""
    now = {file.name: file.hash for file in code.files}
    changed = sorted({name for name, _ in now.items() ^ before.items()})
    return f" (in {some_of(changed)})" if changed else ""

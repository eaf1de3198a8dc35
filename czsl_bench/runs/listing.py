"""Says what a results folder holds, and what state each run is in. It needs no torch."""

import re
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from czsl_bench.errors import DataError
from czsl_bench.records import RECORD_FILE, Record, parse_record, read_json
from czsl_bench.runs.files import FAILURE_FILE, FORCED_FILE, LOCK_FILE, has_unfinished
from czsl_bench.runtime.files import reading, user_path

_RUN_NAME = re.compile(r"(\w+)-seed(\d+)")


def list_runs(out: str | Path = "results") -> list[dict[str, Any]]:
    """Describe each run under `out`.

    Its `status` is finished, running, interrupted, failed, forced or damaged. A run that has a
    record also has its `changes` to the recipe, and its `validation` and `test` AUC by world.
    """
    root = user_path(out)
    with reading(root):
        if not root.is_dir():
            raise DataError(f"There is no results folder {root}. Name yours with --out.")
        folders = sorted(path for path in root.glob("*/*/*/*") if _RUN_NAME.fullmatch(path.name))
        return [_describe(folder) for folder in folders if folder.is_dir()]


def _describe(folder: Path) -> dict[str, Any]:
    dataset, backbone, method, name = folder.parts[-4:]
    config_hash, _, seed = name.rpartition("-seed")
    found: dict[str, Any] = {
        "method": method,
        "dataset": dataset,
        "backbone": backbone,
        "seed": int(seed),
        "config_hash": config_hash,
        "status": _status(folder),
        "run_dir": str(folder.resolve()),
    }
    if found["status"] == "failed":
        found["error"] = (folder / FAILURE_FILE).read_text(encoding="utf-8").strip()
    if (path := folder / RECORD_FILE).exists():
        try:
            record = parse_record(read_json(path), str(path), Record)
        except DataError as error:
            return found | {"status": "damaged", "error": str(error)}
        found["backbone"], found["changes"] = record.backbone, record.recipe.changes
        for split, results in (("validation", record.validation), ("test", record.worlds)):
            found[split] = {world: modes.standard.AUC for world, modes in results.items()}
    return found


def _status(folder: Path) -> str:
    if _is_locked(folder / LOCK_FILE):
        return "running"
    if (folder / RECORD_FILE).exists() and not has_unfinished(folder):
        return "finished"
    if (folder / FORCED_FILE).exists():
        return "forced"
    return "failed" if (folder / FAILURE_FILE).exists() else "interrupted"


def _is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        with FileLock(path, timeout=0):
            pass
    except Timeout:
        return True
    except OSError:  # a read-only disk, on which nothing can be running
        pass
    return False

"""Says what a results folder holds, and what state each run is in. It needs no torch."""

import re
from pathlib import Path
from typing import Any

from czsl_bench.errors import DataError
from czsl_bench.records import Record
from czsl_bench.runs.folder import RunFolder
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
        return [_describe(RunFolder(folder)) for folder in folders if folder.is_dir()]


def _describe(folder: RunFolder) -> dict[str, Any]:
    dataset, backbone, method, name = folder.path.parts[-4:]
    config_hash, _, seed = name.rpartition("-seed")
    found: dict[str, Any] = {
        "method": method,
        "dataset": dataset,
        "backbone": backbone,
        "seed": int(seed),
        "config_hash": config_hash,
        "status": "running" if folder.is_running() else folder.state(),
        "run_dir": str(folder.path.resolve()),
    }
    if found["status"] == "failed":
        found["error"] = folder.failure()
    try:
        record = folder.record(Record)
    except DataError as error:
        return found | {"error": str(error)}
    if record:
        found["backbone"], found["changes"] = record.backbone, record.recipe.changes
        for split, results in (("validation", record.validation), ("test", record.worlds)):
            found[split] = {world: modes.standard.AUC for world, modes in results.items()}
    return found

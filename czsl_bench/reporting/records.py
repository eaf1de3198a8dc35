"""Reads and writes result records."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from czsl_bench.errors import DataError
from czsl_bench.files import write_text

FORMAT = 1
RECORD_FILE = "result.json"


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(record, indent=1, allow_nan=False) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
        newer = record["format"] > FORMAT
        record["worlds"].keys()
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{path} is not a whole result record. Restore it.") from error
    if newer:
        raise DataError(f"{path} is from a newer czsl-bench. Upgrade to read it.")
    return record

"""Identifies the code behind a result, to notice a result that is older than its code."""

import sys
from pathlib import Path

import czsl_bench
from czsl_bench.runtime.files import hash_file, hash_json

_CORE = ("backbones", "evaluation", "loading", "methods", "training")


def code_hash(method_class: type) -> str:
    """Hash the parts of czsl-bench that make scores and, for a plugin, its whole package."""
    core = Path(czsl_bench.__file__).parent
    files = [core / "method.py", *(f for part in _CORE for f in (core / part).rglob("*.py"))]
    top = sys.modules.get(method_class.__module__.partition(".")[0])
    if top is not czsl_bench:
        folders = [Path(folder) for folder in getattr(top, "__path__", ())]
        own = [file for folder in folders for file in folder.rglob("*.py")]
        files += own or [Path(getattr(top, "__file__", None) or "")]
    return hash_json(sorted(hash_file(file) for file in files if file.is_file()))

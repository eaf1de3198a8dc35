"""Declares the built-in methods' files, as they are now, to be the released ones.

    python tests/released_methods.py

Until then an edited method counts as other code, and trains anew. Run it once the golden scores
hold, or the method's `version` is raised.
"""

import json
from pathlib import Path

from czsl_bench.runs.code.files import read_file

ROOT = Path(__file__).parents[1]
STORED = ROOT / "czsl_bench" / "runs" / "code" / "released.json"


def present():
    files = (read_file(path, ROOT) for path in sorted(ROOT.glob("czsl_bench/methods/**/*.py")))
    return {file.name: file.tree_hash for file in files}


if __name__ == "__main__":
    STORED.write_text(json.dumps(present(), indent=1) + "\n")

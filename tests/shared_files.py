"""Reference data that is kept outside the repository."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("CZSL_BENCH_SHARED", Path(__file__).parents[2] / "shared"))


def shared(relative):
    """Return a path in the reference data, or skip the test where it is absent."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"needs the reference data {relative}; point CZSL_BENCH_SHARED at its folder")
    return path

import json
import shutil

import pytest

from czsl_bench.cli import main


@pytest.fixture
def own_toy(toy_folder, tmp_path):
    """A copy of the toy dataset that a test may spoil."""
    return shutil.copytree(toy_folder, tmp_path / "toy")


@pytest.fixture
def data(capsys):
    """Run `czsl-bench data … --json`, and return its exit code, its object and its messages."""

    def call(*args):
        code = main(["data", *map(str, args), "--json"])
        out, err = capsys.readouterr()
        return code, json.loads(out) if out else None, err

    return call

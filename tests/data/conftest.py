import errno
import json
import shutil
from pathlib import Path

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


@pytest.fixture
def other_disk(tmp_path, monkeypatch):
    """An empty folder that acts as a mounted disk: nothing can be renamed across its edge."""
    (disk := tmp_path / "data" / "cgqa").mkdir(parents=True)
    real = Path.rename

    def rename(path, target):
        if path.is_relative_to(disk) != target.is_relative_to(disk):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return real(path, target)

    monkeypatch.setattr(Path, "rename", rename)
    monkeypatch.setattr("czsl_bench.data.download.command._disk", lambda folder: folder == disk)
    return disk


@pytest.fixture
def lfs_pointer(tmp_path):
    path = tmp_path / "pointer"
    path.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n")
    return path

import shutil

import pytest

import czsl_bench

SETTINGS = ["device=cpu", "precision=float32", "train.batch_size=9", "train.lr=0.001"]
SETTINGS += ["train.validate_every=4", "eval.batch_size=5"]
METHODS = {
    "clip": [],
    "dcda_prg": ["train.epochs=8", "method.l_adapters=false"],
    "compcos": ["train.epochs=20"],
}


@pytest.fixture(scope="package")
def runs(toy_folder, tmp_path_factory):
    """An untrained method, one with primitive features, and one that trains for each world."""
    options = {"backbone": "tiny-clip", "out": tmp_path_factory.mktemp("runs")}
    return {
        name: czsl_bench.run(name, toy_folder, overrides=SETTINGS + own, **options)[0]
        for name, own in METHODS.items()
    }


@pytest.fixture
def copy(runs, tmp_path):
    """A run's folder that a test may damage."""
    return shutil.copytree(runs["dcda_prg"]["run_dir"], tmp_path / "copy")

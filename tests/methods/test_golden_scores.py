"""A finished run is reused while its method's `version` stands, so its scores must stand too."""

import shutil

import golden_scores
import pytest
import torch

from czsl_bench.methods.csp import CSP
from czsl_bench.registry import Registry

BUILT_IN = [
    entry.spec.name
    for entry in Registry().entries("methods")
    if str(entry.spec.method).startswith("czsl_bench.methods.")
]

pytestmark = pytest.mark.skipif(
    not torch.backends.mkl.is_available(), reason="torch draws other dropout masks without MKL"
)


def test_the_stored_scores_are_those_of_the_built_in_methods():
    assert {path.stem for path in golden_scores.FOLDER.glob("*.json")} == set(BUILT_IN)


@pytest.mark.parametrize("name", BUILT_IN)
def test_scores_move_only_with_the_version(name, toy_folder, tmp_path):
    remake = f"run `python tests/golden_scores.py {name}`"
    stored = golden_scores.read(name)
    assert stored, f"It has no golden scores: {remake}."
    measured = golden_scores.measure(name, toy_folder, tmp_path, stored["settings"])
    assert measured["version"] == stored["version"], f"Its version changed: {remake}."
    moved = golden_scores.movement(stored, measured)
    assert moved <= golden_scores.TOLERANCE, f"If this is meant, raise its `version` and {remake}."


def test_moved_scores_are_stored_only_under_a_new_version(toy_folder, tmp_path, monkeypatch):
    before = golden_scores.read("csp")
    shutil.copy(golden_scores.FOLDER / "csp.json", tmp_path)
    monkeypatch.setattr(golden_scores, "FOLDER", tmp_path)
    loss = CSP.loss
    monkeypatch.setattr(CSP, "loss", lambda self, batch: loss(self, batch).square())
    with pytest.raises(SystemExit, match="Raise its `version`"):
        golden_scores.remake("csp", toy_folder, tmp_path / "out")
    assert golden_scores.read("csp") == before

    monkeypatch.setattr(CSP, "version", before["version"] + 1)
    golden_scores.remake("csp", toy_folder, tmp_path / "out")
    assert golden_scores.read("csp")["version"] == before["version"] + 1
    assert golden_scores.read("csp")["scores"] != before["scores"]

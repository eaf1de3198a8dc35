"""What the release of format 1 stored, in `format1/`, still opens."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import czsl_bench

STORED = Path(__file__).parent / "format1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
SETTINGS = ["precision=float32", "train.epochs=2", "train.batch_size=9", "checkpoint_seconds=0"]
MASK = "eval.feasibility=backbone"  # the default then
CSP = Path("results/mine/tiny-clip/csp")


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))


def run(methods, *overrides, **options):
    settings = [*SETTINGS, *overrides]
    return czsl_bench.run(methods, "mine", backbone="tiny-clip", overrides=settings, **options)


def run_folders(methods, *overrides):
    return {p["method"]: Path(p["run_dir"]).name for p in run(methods, *overrides, dry_run=True)}


def test_every_method_keeps_its_hash():
    assert run_folders(list(EXPECTED["run_folders"]), MASK) == EXPECTED["run_folders"]


def test_an_added_key_counts_only_away_from_its_default():
    assert run_folders("csp", "train.fraction=1") == run_folders("csp")
    assert run_folders("csp", "train.fraction=0.5") != run_folders("csp")


def test_finished_runs_are_skipped():
    before = {path: path.read_bytes() for path in Path("results").rglob("result.json")}
    previews = run("clip,csp", MASK, worlds="closed", dry_run=True)
    assert [preview["status"] for preview in previews] == ["finished", "finished"]
    assert run("csp", dry_run=True)[0]["status"] == "would score"
    for record in run("clip,csp", MASK, worlds="closed"):
        path = Path(record.pop("run_dir"), "result.json").relative_to(Path.cwd())
        assert path.read_bytes() == before[path]
        assert record == json.loads(before[path])


def test_an_interrupted_run_resumes_to_the_same_weights():
    (record,) = run("csp", seeds=1)
    assert record["resumed_from_step"] == 4
    weights = load_file(Path(record["run_dir"], "checkpoint.safetensors"))
    torch.testing.assert_close(weights, load_file("resumed.safetensors"), atol=1e-4, rtol=0)


def test_a_checkpoint_predicts_what_it_did():
    found = czsl_bench.predict(CSP / EXPECTED["run_folders"]["csp"], split="test", dataset="mine")
    for now, then in zip(found[:5], EXPECTED["predictions"], strict=True):
        top = [{**pair, "score": pytest.approx(pair["score"], abs=1e-3)} for pair in then["top"]]
        assert now == {**then, "top": top}


def figures(table):
    rows = [line.split("|") for line in table.splitlines() if line.startswith(("| csp", "| clip"))]
    return [[row[1].split()[0], *map(str.strip, row[2:])] for row in rows]


def test_records_give_the_same_closed_world_table():
    assert len(figures(EXPECTED["table"])) == 4
    assert figures(czsl_bench.leaderboard("results")) == figures(EXPECTED["table"])[:2]


def test_an_old_and_a_new_seed_share_a_row():
    run("csp", seeds=1)
    rows = figures(czsl_bench.leaderboard("results"))
    assert [row[1] for row in rows if row[0] == "csp"] == [
        "2",
        "1",
    ]  # seed 0 has a stale open world


def test_an_imported_dataset_opens_whole():
    summary = czsl_bench.check_dataset("mine")
    assert summary["images"] == {"train": 27, "val": 17, "test": 21}
    assert summary["errors"] == []

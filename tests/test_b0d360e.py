"""The results folder that b0d360e stored, in `b0d360e/`, opens and is not trained again."""

import json
import shutil
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import czsl_bench
from czsl_bench.data.layout import read_dataset
from czsl_bench.errors import ConfigError
from czsl_bench.records import Record, read_record
from czsl_bench.registry import Registry
from czsl_bench.runs import weights
from czsl_bench.runs.finding import find_run_folder, without_superseded
from czsl_bench.runs.plan import Planner
from czsl_bench.training.loop import Trainer

HERE = Path(__file__).parent
SETTINGS = ["precision=float32", "train.epochs=2", "train.batch_size=9", "checkpoint_seconds=0"]
RUNS = Path("results/mine/tiny-clip")
CSP = RUNS / "csp/683c205f3333-seed0"
FINISHED = {
    CSP: [],
    RUNS / "csp/5ecaa001f0dd-seed0": ["train.lr=0.05", f"train.init_from={CSP}"],
    RUNS / "compcos/2945764b8b15-seed0": [],
    RUNS / "Tilted/683c205f3333-seed0": [],
}


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    copy = shutil.copytree(HERE / "b0d360e", tmp_path / "copy")
    shutil.copytree(HERE / "format1" / "mine", copy / "mine")
    monkeypatch.chdir(copy)
    monkeypatch.syspath_prepend(copy)
    yield
    sys.modules.pop("tilted", None)


def method(name):
    return import_module("tilted").Tilted if name == "Tilted" else name


def run(name, *overrides, **options):
    settings = [*SETTINGS, *overrides]
    return czsl_bench.run(method(name), "mine", backbone="tiny-clip", overrides=settings, **options)


def stored(folder):
    return json.loads((HERE / "b0d360e" / folder / "result.json").read_text())


@pytest.mark.parametrize("folder", FINISHED, ids=str)
def test_a_repeated_command_trains_nothing(folder, monkeypatch):
    monkeypatch.setattr(Trainer, "fit", lambda self: pytest.fail("trained"))
    (record,) = run(folder.parent.name, *FINISHED[folder])
    for mode, metrics in stored(folder)["worlds"]["closed"].items():
        assert record["worlds"]["closed"][mode] == pytest.approx(metrics)
    for world in ("closed", "open"):
        assert record["selection"][world]["epoch"] == stored(folder)["selection"][world]["epoch"]


def with_other_closed_world(folder):
    """Store what the model might have scored with another release's or machine's rounding."""
    record = stored(folder) | {"tuning": {"trials": 7, "keys": ["train.lr"]}}
    for key in ("worlds", "validation"):
        record[key]["closed"]["standard"]["AUC"] += 0.01
    record["selection"]["closed"]["bias"]["exact"] += 0.01
    record["curves"]["closed"]["unseen"][0] += 0.01
    (folder / "result.json").write_text(json.dumps(record))
    images = dict(np.load(folder / "images-closed.npz"))
    np.savez(folder / "images-closed.npz", **images | {"breakpoints": images["breakpoints"] + 0.01})
    return record


@pytest.mark.parametrize("mask", [[], ["eval.feasibility=backbone"]], ids=["beside", "in place"])
@pytest.mark.parametrize("folder", [CSP, RUNS / "compcos/2945764b8b15-seed0"], ids=str)
def test_rescoring_the_open_world_keeps_the_closed_one(folder, mask):
    before, images = with_other_closed_world(folder), (folder / "images-closed.npz").read_bytes()
    (record,) = run(folder.parent.name, *mask)
    for key in ("worlds", "validation", "selection", "curves"):
        assert record[key]["closed"] == before[key]["closed"]
    assert record["tuning"] == before["tuning"]
    assert Path(record["run_dir"], "images-closed.npz").read_bytes() == images


@pytest.mark.parametrize("force", [True, False], ids=["forced", "checkpoint deleted"])
def test_a_model_that_is_trained_again_has_its_own_closed_world(force):
    before = with_other_closed_world(CSP)
    if not force:
        (CSP / "checkpoint.safetensors").unlink()
    (record,) = run("csp", "eval.feasibility=backbone", force=force)
    assert record["worlds"]["closed"] != before["worlds"]["closed"]


@pytest.mark.parametrize("name", ["csp", "Tilted"])
def test_an_interrupted_run_goes_on_to_the_figures_of_a_whole_one(name):
    (record,), (whole,) = run(name, seeds=1), run(name, seeds=1, out="whole")
    assert (record["resumed_from_step"], whole["resumed_from_step"]) == (4, 0)
    assert record["curves"] == whole["curves"]


@pytest.mark.parametrize("folder", FINISHED, ids=str)
def test_a_model_opens_without_its_dataset_and_predicts_what_it_did(folder):
    photos = read_dataset(Path("mine").rename("moved")).test.paths
    given = {"method": method("Tilted")} if folder.parent.name == "Tilted" else {}
    found = czsl_bench.load(folder, world="closed", **given).predict(photos, top=99)
    then = np.load(folder / "images-closed.npz")
    names = [(then["attrs"][attr], then["objs"][obj]) for attr, obj in then["predicted"]]
    tested = {(then["attrs"][attr], then["objs"][obj]) for attr, obj in then["labels"]}
    tops = [
        next(p for p in each["top"] if p["seen"] or (p["attr"], p["obj"]) in tested)
        for each in found
    ]
    assert [(top["attr"], top["obj"]) for top in tops] == names


@pytest.mark.parametrize("name", ["csp", "compcos", "Tilted"])
def test_a_stale_open_world_is_scored_again_in_place(name, monkeypatch, caplog):
    (whole,) = run(name, "eval.feasibility=backbone", out="whole")
    monkeypatch.setattr(Trainer, "fit", lambda self: pytest.fail("trained"))
    (record,) = run(name, "eval.feasibility=backbone")
    assert Path(record["run_dir"]).relative_to(Path.cwd()) in FINISHED
    assert record["feasibility"]["masked_images"] == whole["feasibility"]["masked_images"]
    assert record["curves"] == whole["curves"]
    assert run(name, "eval.feasibility=backbone") == [record]
    czsl_bench.load(record["run_dir"], **{"method": method(name)} if name == "Tilted" else {})
    assert not [each for each in caplog.records if each.levelname == "WARNING"]


def test_an_open_world_epoch_that_the_earlier_mask_chose_is_named():
    (record,) = run("compcos")
    assert "masked" not in record["selection"]["rule"]  # there was one validation, so no choice
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("czsl_bench.training.schedule.Schedule.validates_once", False)
        shutil.rmtree(record["run_dir"])
        (record,) = run("compcos")
    assert "masked by eval.feasibility=backbone" in record["selection"]["rule"]


def test_an_open_world_model_is_found_on_the_dataset_whose_card_has_gained_a_mask(monkeypatch):
    """On ut-zappos-rebuilt, the methods that train per world have no short recipe of their own."""
    settings = [*SETTINGS, "eval.feasibility=glove"]
    planner = Planner(Registry(), None, "results")
    (asked,) = planner.plan("compcos", "mine", "tiny-clip", 0, "closed", settings)
    by_card = replace(asked, overrides={})
    assert weights.Weights(by_card, "open").find() is None
    monkeypatch.setattr(weights, "_GAINED_A_MASK", "mine")
    assert isinstance(weights.Weights(by_card, "open").find(), weights.Trained)
    assert weights.Weights(asked, "open").find() is None


@pytest.mark.parametrize("name", ["csp", "Tilted"])
def test_more_epochs_go_on_from_the_last_state(name):
    assert run(name, "train.epochs=3")[0]["resumed_from_step"] == 6


def test_a_plugin_that_was_edited_since_trains_anew_unless_it_is_the_same_code():
    source, folder = Path("tilted.py"), RUNS / "Tilted/683c205f3333-seed0"
    source.write_text(source.read_text().replace("+ 0.1", "+ 0.05 * 2"))
    for seed in (0, 1):
        assert run("Tilted", seeds=seed, dry_run=True)[0]["status"] == "would run"
    (record,) = run("Tilted", "eval.feasibility=backbone", worlds="closed", same_code=True)
    assert record == stored(folder) | {"run_dir": str(folder.resolve())}


def test_the_earlier_names_of_a_run_are_those_that_it_had():
    planner = Planner(Registry(), None, "results")
    (plan,) = planner.plan("csp", "mine", "tiny-clip", 0, "closed", SETTINGS)
    assert (stored(CSP)["config_hash"], stored(CSP)["code_hash"]) in plan.earlier_names


def test_a_methods_folder_still_names_one_run_after_a_repeated_command():
    shutil.rmtree(RUNS / "csp/5ecaa001f0dd-seed0")
    (before,) = run("csp", f"train.init_from={RUNS / 'csp'}", dry_run=True)
    (rescored,) = run("csp")
    assert run("csp", f"train.init_from={RUNS / 'csp'}", dry_run=True) == [before]
    assert find_run_folder(RUNS / "csp").resolve() == Path(rescored["run_dir"])


def test_a_setting_that_a_method_has_gained_does_not_make_two_runs_of_one():
    (rescored,) = run("compcos")
    path = Path(rescored.pop("run_dir"), "result.json")
    rescored["config"]["method"]["gained"] = 1
    path.write_text(json.dumps(rescored))
    assert find_run_folder(RUNS / "compcos").resolve() == path.parent
    rescored["recipe"]["changes"]["method.gained"] = 1
    path.write_text(json.dumps(rescored))
    with pytest.raises(ConfigError, match="holds 2 runs"):
        find_run_folder(RUNS / "compcos")


def test_a_cards_mask_supersedes_the_earlier_default_and_the_users_does_not():
    first = read_record(CSP / "result.json")
    fields = stored(CSP) | {"started": "2025-01-01T00:00:00+00:00", "code_hash": "released"}
    fields["config"]["eval"]["feasibility"] = "glove"
    assert without_superseded({0: first, 1: Record.model_validate(fields)}) == [1]
    fields["recipe"]["changes"]["eval.feasibility"] = "glove"
    assert without_superseded({0: first, 1: Record.model_validate(fields)}) == [0, 1]


def test_outside_scores_under_a_methods_name_do_not_supersede_its_runs():
    outside = Record.model_validate(stored(CSP) | {"external": True, "code_hash": None})
    assert without_superseded({0: read_record(CSP / "result.json"), 1: outside}) == [0, 1]


def test_every_run_is_listed_with_its_state():
    states = sorted(each["status"] for each in czsl_bench.list_runs())
    assert states == ["finished"] * 4 + ["interrupted"] * 2

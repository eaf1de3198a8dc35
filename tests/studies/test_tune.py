import json
import multiprocessing
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from checks.specimens import Sound
from dying import run_until

import czsl_bench
from czsl_bench.cli import main
from czsl_bench.data.layout import read_dataset
from czsl_bench.errors import ConfigError
from czsl_bench.loading import images
from czsl_bench.runs import experiment
from czsl_bench.runs.grid import Grid

pytestmark = pytest.mark.slow

QUICK = ["precision=float32", "train.epochs=2", "train.batch_size=14", "checkpoint_seconds=0"]
RATES = "train.lr: {low: 1e-3, high: 0.1, log: true}"


@pytest.fixture
def search(toy_folder, tmp_path):
    def write(*dimensions):
        lines = ["methods: [csp]", f"datasets: [{toy_folder}]", "backbones: [tiny-clip]"]
        lines += ["seeds: [3, 4]", "worlds: [closed]", "search:", *(f"  {d}" for d in dimensions)]
        (path := tmp_path / "search.yaml").write_text("\n".join(lines))
        return path

    return write


def words(file, out, trials):
    return ["tune", str(file), "--out", str(out), "--trials", str(trials), "--json", *QUICK]


def test_the_best_trial_is_run_on_every_seed(search, tmp_path, capsys):
    file = search(RATES, "method: {dropout: [0, 0.1]}", "train.accumulate: {low: 1, high: 2}")
    assert main(words(file, tmp_path / "out", 3)) == 0
    result = json.loads(capsys.readouterr().out)
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * 3
    winner = max(result["trials"], key=lambda trial: trial["validation"])
    assert result["best"] == winner["settings"]
    assert [record["seed"] for record in result["records"]] == [3, 4]
    first = result["records"][0]
    assert first["validation"]["closed"]["standard"]["AUC"] == winner["validation"]
    assert first["config"]["train"]["lr"] == winner["settings"]["train.lr"]
    stored = json.loads(Path(first["run_dir"], "result.json").read_text())
    assert stored["tuning"] == {"trials": 3, "keys": list(winner["settings"])}
    assert [run["status"] for run in czsl_bench.list_runs(tmp_path / "out")] == ["finished"] * 2
    assert "3 trials" in czsl_bench.leaderboard(tmp_path / "out")


def test_no_trial_reads_a_test_image(search, toy_folder, tmp_path, monkeypatch):
    opened, open_image = set(), images.open_image
    monkeypatch.setattr(images, "open_image", lambda path: opened.add(path) or open_image(path))
    monkeypatch.setattr(Grid, "execute", lambda *arguments: pytest.fail("the winner's turn"))
    with pytest.raises(pytest.fail.Exception, match="the winner's turn"):
        czsl_bench.tune(search(RATES), trials=2, out=tmp_path, overrides=[*QUICK, "cache=false"])
    dataset = read_dataset(toy_folder)
    assert opened == {*dataset.train.paths, *dataset.val.paths}


def test_a_small_grid_is_tried_once_and_failures_do_not_end_it(search, tmp_path):
    file = search("method.dropout: [7, 0.1, 0.1]", "train.betas: [[0.5, 0.9], [0.9, 0.99]]")
    result = czsl_bench.tune(file, seeds=0, out=tmp_path, overrides=QUICK)
    assert [trial["state"] for trial in result.trials] == ["failed"] * 2 + ["complete"] * 2
    assert "method.dropout=7" in result.trials[0]["error"]
    assert result.trials[3]["settings"] == {"method.dropout": 0.1, "train.betas": [0.9, 0.99]}
    with pytest.raises(ConfigError, match="Every trial of csp on toy failed"):
        czsl_bench.tune(search("method.dropout: [7]"), out=tmp_path)


def test_a_trial_that_lags_is_pruned(search, tmp_path, monkeypatch):
    class Graded(Sound):
        @dataclass
        class Config:
            grade: float = 0.0

    monkeypatch.setattr(
        experiment, "validate", lambda model: {"val_auc": model.config.method.grade}
    )
    file = search("method.grade: [0.5, 0.6, 0.7, 0.8, 0.9, 0.1]")
    result = czsl_bench.tune(file, methods=Graded, seeds=0, out=tmp_path, overrides=QUICK)
    assert [trial["state"] for trial in result.trials] == ["complete"] * 5 + ["pruned"]
    assert result.best != {"method.grade": 0.1}


def test_a_killed_search_goes_on_and_workers_share_one(search, tmp_path):
    file, context = search(RATES), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["czsl_bench.studies.tune", "czsl_bench.backbones.tiny"])

    def start(out, fatal_step):
        moment = ("czsl_bench.training.step:Optimiser", "queue_step", fatal_step, signal.SIGKILL)
        process = context.Process(target=run_until, args=(words(file, out, 3), *moment))
        process.start()
        return process

    def result(out):
        return czsl_bench.tune(file, trials=3, out=out, overrides=QUICK)

    expected = result(tmp_path / "whole")
    killed = start(tmp_path / "killed", fatal_step=7)  # in the second trial, of four steps each
    killed.join()
    assert killed.exitcode == -signal.SIGKILL
    repeated = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "czsl_bench.studies.search.fit", lambda *a: repeated.append(1) or experiment.fit(*a)
        )
        assert result(tmp_path / "killed").trials == expected.trials
    assert len(repeated) == 2

    workers = [start(tmp_path / "shared", fatal_step=10**6) for _ in range(2)]
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
    assert result(tmp_path / "shared").trials == expected.trials


@pytest.mark.parametrize(
    ("dimension", "message"),
    [
        ("train.lrr: [1, 2]", "Unknown key 'train.lrr'.*Did you mean 'train.lr'"),
        ("train.lr: []", "list of one value or more"),
        ("train.lr: 0.1", "list of one value or more"),
        ("train.lr: {low: 0.1, high: 0.1}", "is empty"),
        ("train.lr: {low: 0, high: 1, log: true}", "`low` above 0"),
        ("train.lr: {low: 0.1}", r"train\.lr, high: this key is needed"),
        ("train.lr: {low: a, high: b}", "'a' must be a number"),
        ("train.optimizer: {low: 0, high: 1}", "takes no numbers"),
        ("train.lr_step: {low: 0.5, high: 3}", "takes whole numbers"),
        ("eval.topk: [1, 3]", "can't be searched"),
        ("train.epochs: [1, 3]", "an override can't fix it"),
        ("", "at search: this key is needed"),
    ],
)
def test_a_bad_search_is_refused_before_any_trial(search, tmp_path, dimension, message):
    with pytest.raises(ConfigError, match=message):
        czsl_bench.tune(search(dimension), out=tmp_path / "out", overrides=QUICK)
    assert not (tmp_path / "out").exists()


def test_the_trials_and_the_winner_take_the_recipe(search, tmp_path, monkeypatch):
    def trained(plan, *arguments):
        kinds.append(plan.asked_recipe)
        return experiment.fit(plan, *arguments)

    file, kinds = search("train.lr: [0.1]"), []
    file.write_text(file.read_text() + "\nrecipe: general")
    monkeypatch.setattr("czsl_bench.studies.search.fit", trained)
    options = {"seeds": 0, "out": tmp_path}
    result = czsl_bench.tune(file, overrides=["train.max_steps=1"], **options)
    assert kinds == [result.records[0]["recipe"]["kind"]] == ["general"]
    with pytest.raises(ConfigError, match="has no paper recipe"):
        czsl_bench.tune(file, recipe="paper", **options)


def test_a_mask_is_not_searched_in_the_closed_world(search, tmp_path):
    with pytest.raises(ConfigError, match="--worlds open"):
        czsl_bench.tune(search("eval.threshold: [0.9, 0.1]"), out=tmp_path)

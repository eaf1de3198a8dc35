"""A search's result depends on the settings and the code, and never on the machine's faults."""

import errno
import json
import shutil
from pathlib import Path

import pytest
from installing import expose_signed
from optuna.trial import TrialState

import czsl_bench
from czsl_bench.errors import DataError, ResourceError, ScoreError, is_machine_fault
from czsl_bench.runs import experiment
from czsl_bench.studies.trials import Trials, describe, settings_of
from czsl_bench.training.loop import Trainer

TESTS = Path(__file__).parents[1]
SPACE = {"train.lr": [0.01, 0.1, 0.0001]}
FULL = OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def tune(toy_folder, tmp_path):
    def call(rates=(0.01, 0.1), methods="csp", out="out", **options):
        (file := tmp_path / "search.yaml").write_text(
            json.dumps({"methods": methods, "search": {"train.lr": rates}})
        )
        options |= {"datasets": toy_folder, "backbone": "tiny-clip", "worlds": "closed"}
        settings = ["precision=float32", "train.epochs=1", "train.batch_size=14", "workers=0"]
        return czsl_bench.tune(file, out=tmp_path / out, overrides=settings, **options)

    return call


@pytest.fixture
def fitted(monkeypatch):
    """Lists each trial's rate. An error in `faults` is raised in place of the next trial."""

    class Rates(list):
        faults = []

    def fit(plan, *arguments):
        if rates.faults and (fault := rates.faults.pop(0)):
            raise fault
        rates.append(plan.config.train.lr)
        return experiment.fit(plan, *arguments)

    rates = Rates()
    monkeypatch.setattr("czsl_bench.studies.search.fit", fit)
    return rates


def caused(error, cause):
    error.__cause__ = cause
    return error


def finish(folder, count=3):
    """End up to `count` trials, each with its rate as its score."""
    trials = Trials(folder, SPACE, budget=3, seed=0)
    for _ in range(count):
        with trials.next() as trial:
            if trial:
                trial.study.tell(trial, settings_of(trial)["train.lr"])
    return sorted(describe(trial)["validation"] for trial in trials.ended())


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (FULL, True),
        (MemoryError(), True),
        (ResourceError("Too many pairs for the budget."), True),
        (RuntimeError("CUDA error: unspecified launch failure"), True),
        (RuntimeError("DataLoader worker (pid 7) is killed by signal: Killed."), True),
        (caused(DataError("Can't read a photo."), OSError(errno.ESTALE, "Stale")), True),
        (ScoreError("The loss is NaN."), False),
        (RuntimeError("mat1 and mat2 shapes cannot be multiplied"), False),
    ],
)
def test_the_machines_faults_are_told_from_a_settings(error, expected):
    assert is_machine_fault(error) == expected


def test_no_fault_of_the_machine_counts_against_a_setting(tune, fitted):
    for fault in [FULL, MemoryError(), *[KeyboardInterrupt()] * 3]:
        fitted.faults = [fault]
        with pytest.raises(
            KeyboardInterrupt if isinstance(fault, KeyboardInterrupt) else ResourceError
        ):
            tune()
    assert tune().trials == tune(out="fresh").trials
    assert fitted == [0.01, 0.1] * 2


def test_a_trial_is_tried_again_however_often_its_worker_dies(tmp_path, caplog):
    for _ in range(5):
        with Trials(tmp_path, SPACE, budget=3, seed=0).next() as trial:  # it is left running
            assert settings_of(trial) == {"train.lr": 0.01}
    assert "cut off 4 times" in caplog.text
    assert finish(tmp_path) == [0.0001, 0.01, 0.1]


@pytest.mark.parametrize(
    "message",
    [
        "Can't write x: No space left on device. Free some space or…",
        "The image x.jpg can't be read: the file is missing.",
    ],
)
def test_a_trial_that_b0d360e_failed_on_the_machines_fault_is_tried_again(tmp_path, message):
    with Trials(tmp_path, SPACE, budget=3, seed=0).next() as trial:
        trial.set_user_attr("error", message)
        trial.study.tell(trial, state=TrialState.FAIL)
    assert finish(tmp_path) == [0.0001, 0.01, 0.1]


def test_a_journal_may_be_cut_in_any_line(tmp_path):
    finish(tmp_path / "whole", count=2)
    lines = (tmp_path / "whole" / "journal.log").read_bytes().splitlines(keepends=True)
    for number, line in enumerate(lines):
        # b0d360e went on writing after a torn line.
        torn = [line[:-1], line[:-20], line[:-20] + lines[0] * 2][number % 3]
        (folder := tmp_path / str(number)).mkdir()
        (folder / "journal.log").write_bytes(b"".join(lines[:number]) + torn)
        assert finish(folder) == [0.0001, 0.01, 0.1]


def test_a_worker_goes_on_after_another_tore_the_journal(tmp_path):
    with Trials(tmp_path, SPACE, budget=3, seed=0).next() as trial:
        with (tmp_path / "journal.log").open("a") as journal:
            journal.write('{"op_code":4,"work')
        trial.study.tell(trial, 0.5)
    assert finish(tmp_path) == [0.0001, 0.1, 0.5]


def test_a_records_trials_never_fall(tune, tmp_path):
    first = tune()
    (record,) = tune([first.best["train.lr"]]).records
    stored = json.loads(Path(record["run_dir"], "result.json").read_text())
    assert record["tuning"] == stored["tuning"] == {"trials": 2, "keys": ["train.lr"]}


@pytest.fixture
def mine(tune, tmp_path_factory):
    def call(sign, **options):
        with expose_signed(tmp_path_factory.mktemp("site"), sign):
            return tune(methods="mine", **options)

    return call


def test_edited_code_gets_the_trials_and_the_winner_of_a_new_folder(mine):
    before, edited, fresh = mine("1"), mine("-1"), mine("-1", out="fresh")
    assert edited.trials == fresh.trials != before.trials
    assert edited.records[0]["worlds"] == fresh.records[0]["worlds"]
    again = mine("1")
    assert (again.trials, again.best) == (before.trials, before.best)
    assert again.records[0] | {"repeated": None} == before.records[0] | {"repeated": None}


def test_same_code_keeps_the_trials_of_an_unfinished_search(mine, fitted):
    fitted.faults = [None, KeyboardInterrupt()]
    with pytest.raises(KeyboardInterrupt):
        mine("1")
    assert mine("(2 - 1)", same_code=True) == mine("(2 - 1)")
    assert fitted == [0.01, 0.1]


def test_a_search_of_b0d360e_opens_and_trains_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(TESTS / "studies" / "stored", tmp_path / "copy"))
    shutil.copytree(TESTS / "format1" / "mine", "mine")
    (stored,) = (json.loads(path.read_text()) for path in Path().rglob("result.json"))
    monkeypatch.setattr(Trainer, "fit", lambda self: pytest.fail("trained"))
    result = czsl_bench.tune("search.yaml")
    assert [trial["settings"]["train.lr"] for trial in result.trials] == [0.01252, 0.006824]
    assert result.records[0]["worlds"]["closed"] == stored["worlds"]["closed"]
    assert result.records[0]["tuning"] == stored["tuning"]


@pytest.mark.parametrize("workers", [0, 1])
def test_photos_that_are_away_for_a_while_count_against_no_setting(
    toy_folder, tmp_path, monkeypatch, workers
):
    data = shutil.copytree(toy_folder, tmp_path / "data")
    (file := tmp_path / "search.yaml").write_text(json.dumps({"methods": "csp", "search": SPACE}))
    settings = ["train.epochs=1", "cache=false", f"workers={workers}"]
    options = {"datasets": data, "backbone": "tiny-clip", "worlds": "closed", "out": tmp_path}

    def unmount_and_fit(*arguments):
        (data / "images").rename(data / "away")
        return experiment.fit(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr("czsl_bench.studies.search.fit", unmount_and_fit)
        with pytest.raises(ResourceError, match="Repeat the command to go on"):
            czsl_bench.tune(file, overrides=settings, **options)
    (data / "away").rename(data / "images")
    trials = czsl_bench.tune(file, overrides=settings, trials=3, **options).trials
    assert [trial["state"] for trial in trials] == ["complete"] * 3

import csv
from pathlib import Path

import pytest
import wandb
from accelerate.tracking import TensorBoardTracker
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import czsl_bench
from czsl_bench.errors import ConfigError
from czsl_bench.training.step import Optimiser

SETTINGS = ["device=cpu", "train.epochs=3", "train.validate_every=2", "checkpoint_seconds=0"]


@pytest.fixture
def run(toy_folder, tmp_path):
    options = {"backbone": "tiny-clip", "out": tmp_path}
    return lambda *more: czsl_bench.run("csp", toy_folder, overrides=[*SETTINGS, *more], **options)[
        0
    ]


def test_tensorboard_holds_a_resumed_runs_curve_once(run, monkeypatch):
    step, left = Optimiser.queue_step, iter([True, True])
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Optimiser, "queue_step", lambda *a: step(*a) if next(left, False) else exit())
        run("trackers=tensorboard")
    record = run("trackers=tensorboard")
    assert record["resumed_from_step"] == 2
    assert run() == record  # a tracker is no part of a run's identity

    folder = Path(record["run_dir"])
    events = EventAccumulator(str(folder / "tensorboard")).Reload()
    rows = list(csv.DictReader((folder / "epochs.csv").read_text().splitlines()))
    for name, epochs in {"loss": [1, 2, 3], "val_auc": [2, 3]}.items():
        assert [event.step for event in events.Scalars(name)] == epochs
        expected = [float(row[name]) for row in rows if row[name]]
        assert [event.value for event in events.Scalars(name)] == pytest.approx(expected)
    (test,) = events.Scalars("test/open/AUC")
    assert test.value == pytest.approx(record["worlds"]["open"]["standard"]["AUC"])


def test_wandb_gets_the_curve_offline(run, monkeypatch, tmp_path):
    settings = {"MODE": "offline", "ERROR_REPORTING": "false", "CONSOLE": "off"}
    settings |= dict.fromkeys(("CACHE_DIR", "CONFIG_DIR", "DATA_DIR"), str(tmp_path / "wandb"))
    for name, value in settings.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    folder = Path(run("trackers=wandb")["run_dir"])
    wandb.teardown()
    (journal,) = folder.glob("wandb/offline-run-*/*.wandb")
    assert all(key in journal.read_bytes() for key in (b"val_auc", b"test/closed/AUC", b"train.lr"))


def test_a_tracker_that_breaks_does_not_cost_the_run(run, monkeypatch, caplog):
    monkeypatch.setattr(TensorBoardTracker, "log", lambda *arguments, **options: 1 / 0)
    assert run("trackers=tensorboard")["worlds"]
    assert "tensorboard tracker failed" in caplog.text


def test_an_unknown_tracker_is_refused(run):
    with pytest.raises(ConfigError, match="tensorboard, wandb"):
        run("trackers=tensorboard,mlflow")

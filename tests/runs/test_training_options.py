"""Optimisers, schedules, stopping, named losses, and starting from or continuing another run."""

import csv
import math
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from building import Built
from checks.specimens import Sound
from safetensors.torch import load_file
from torch import nn

import czsl_bench
from czsl_bench.config import TrainConfig
from czsl_bench.errors import RunsFailed
from czsl_bench.methods.csp import CSP
from czsl_bench.runs import experiment
from czsl_bench.training.schedule import Schedule
from czsl_bench.training.step import Optimiser

pytestmark = pytest.mark.slow


class Averaged(Sound):
    """Scores with a moving average of its adapter, and names its losses."""

    def add(self):
        self.register_buffer("average", torch.zeros(self.width, self.width))
        self.register_buffer("steps", torch.tensor(0))

    def encode(self, images):
        return super().encode(images) + images @ self.average.T

    def loss(self, batch):
        assert torch.equal(self.task.train_seen_idx[batch.image_idx], batch.seen_idx)
        return {"pairs": super().loss(batch), "decay": self.attrs.square().mean(), "loss": 0.5}

    def end_step(self, step):
        self.average.lerp_(self.adapter.weight, 1 / step)
        self.steps.fill_(step)


def weights(record, name="checkpoint.safetensors"):
    return load_file(Path(record["run_dir"]) / name)


def epochs(record):
    return list(csv.DictReader(Path(record["run_dir"], "epochs.csv").read_text().splitlines()))


def assert_same(record, expected):
    for field in ("worlds", "validation", "selection"):
        assert record[field] == expected[field]
    torch.testing.assert_close(weights(record), weights(expected), atol=0, rtol=0)
    assert epochs(record) == epochs(expected)


def factors(**settings):
    schedule = Schedule(TrainConfig(epochs=3, batch_size=10, **settings), num_images=20)
    return [schedule.lr_factor(step) for step in range(schedule.total)]


def test_schedules_by_hand():
    assert factors(lr_step=1) == [1, 1, 0.5, 0.5, 0.25, 0.25]
    assert factors(lr_step=2, warmup=0.5) == pytest.approx([1 / 3, 2 / 3, 1, 1, 0.5, 0.5])
    assert factors(schedule="cosine", max_steps=3) == pytest.approx([1, 0.75, 0.25])
    half = math.sqrt(0.5) / 2
    expected = [0.5, 1, 1, 0.5 + half, 0.5, 0.5 - half]
    assert factors(schedule="cosine", warmup=1 / 3) == pytest.approx(expected)


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd"])
def test_two_clipped_steps_equal_torchs_own(toy_folder, optimizer):
    ours, plain = (Built("csp", "tiny-clip", toy_folder) for _ in range(2))
    common, adam = {"lr": 0.01, "weight_decay": 0.3}, {"eps": 1e-3, "betas": [0.5, 0.8]}
    train = TrainConfig(optimizer=optimizer, momentum=0.7, clip_norm=0.1, **common, **adam)
    param = plain.method.vocabulary
    reference = {
        "adam": torch.optim.Adam([param], **common, **adam),
        "adamw": torch.optim.AdamW([param], **common, **adam),
        "sgd": torch.optim.SGD([param], **common, momentum=0.7),
    }[optimizer]
    optimiser = Optimiser(ours.method, train)
    for _ in range(2):
        optimiser.step([ours.batch()])
        reference.zero_grad()
        plain.method.loss(plain.batch()).backward()
        assert nn.utils.clip_grad_norm_([param], 0.1) > 0.1
        reference.step()
    torch.testing.assert_close(ours.method.vocabulary, param, atol=1e-6, rtol=0)


def test_named_losses_are_summed_and_logged_and_max_steps_ends_an_epoch(run):
    settings = ["train.epochs=9", "train.max_steps=4", "train.validate_every=5"]
    (record,) = run(Averaged, *settings, worlds="closed")
    rows = epochs(record)
    assert [(row["epoch"], bool(row["val_auc"])) for row in rows] == [("1", False), ("2", True)]
    for row in rows:
        assert float(row["loss_loss"]) == pytest.approx(0.5)
        assert float(row["loss"]) == pytest.approx(float(row["pairs"]) + float(row["decay"]) + 0.5)
    assert weights(record)["steps"] == 4


def test_patience_counts_validations_without_a_gain(run, monkeypatch):
    aucs = iter([0.1, 0.05, 0.3, 0.3, 0.2])
    monkeypatch.setattr(experiment, "validate", lambda model: {"val_auc": next(aucs)})
    settings = ["train.epochs=50", "train.validate_every=2", "train.patience=2"]
    (record,) = run(Sound, *settings, worlds="closed")
    assert (len(epochs(record)), record["selection"]["closed"]["epoch"]) == (10, 6)


@pytest.mark.parametrize(
    ("select", "epoch", "rule"),
    [("auc", 1, "best standard AUC"), ("h", 2, "best standard H"), ("loss", 3, "lowest cross")],
)
def test_select_chooses_the_epoch_and_the_record_says_how(run, monkeypatch, select, epoch, rule):
    rows = iter([(0.9, 0.1, 2.0), (0.5, 0.8, 3.0), (0.5, 0.1, 1.0), (0.1, 0.1, 1.0)])
    columns = ("val_auc", "val_h", "val_loss")
    monkeypatch.setattr(
        experiment, "validate", lambda model: dict(zip(columns, next(rows), strict=True))
    )
    (record,) = run(Sound, "train.epochs=4", f"train.select={select}", worlds="closed")
    assert record["selection"]["closed"]["epoch"] == epoch
    assert record["selection"]["rule"].startswith(rule)


def test_the_validation_loss_and_h_are_those_of_the_selected_model(run, toy_folder):
    (by_h,) = run("csp", "train.select=h", "train.epochs=1", worlds="closed")
    assert float(epochs(by_h)[0]["val_h"]) == by_h["validation"]["closed"]["standard"]["H"]

    (record,) = run("csp", "train.select=loss", "train.epochs=1", "eval.batch_size=5")
    built = Built("csp", "tiny-clip", toy_folder)
    built.method.vocabulary.data.copy_(weights(record)["vocabulary"])
    val = built.dataset.val
    pairs = torch.cat([built.dataset.train.pairs, val.pairs]).unique(dim=0)
    targets = torch.tensor([pairs.tolist().index(label) for label in val.labels.tolist()])
    loss = nn.functional.cross_entropy(built.scores(built.images(range(len(val))), pairs), targets)
    assert float(epochs(record)[0]["val_loss"]) == pytest.approx(loss.item(), rel=1e-4)


def test_eval_mode_from_ends_dropout_and_batch_norm_updates(run):
    dropped = []

    class Noisy(Sound):
        def add(self):
            self.norm, self.drop = nn.BatchNorm1d(self.width), nn.Dropout(0.5)

        def encode(self, images):
            features = self.drop(self.norm(super().encode(images)))
            if self.training:
                dropped.append(bool((features == 0).any()))
            return features

    (record,) = run(Noisy, "train.epochs=3", "train.eval_mode_from=2", worlds="closed")
    assert dropped == [True] * 3 + [False] * 6
    assert weights(record, "last-state.st")["now/norm.num_batches_tracked"] == 3


@pytest.mark.parametrize(
    "settings",
    [
        "train.optimizer=adamw train.schedule=cosine train.warmup=0.3 train.weight_decay=0.1",
        "train.optimizer=sgd train.clip_norm=0.5 train.max_steps=8 train.patience=2",
        "train.select=loss train.eval_mode_from=2",
    ],
)
def test_every_option_resumes_exactly(run, tmp_path, monkeypatch, settings):
    settings = ["checkpoint_seconds=0", "train.epochs=3", "train.lr=0.05", *settings.split()]
    (expected,) = run(Averaged, *settings, out=tmp_path / "whole")
    step = Optimiser.queue_step
    for stop in (2, 3, 7):

        def interrupted(self, batches, stop=stop):
            if self.steps == stop:
                raise KeyboardInterrupt
            return step(self, batches)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Optimiser, "queue_step", interrupted)
            run(Averaged, *settings)
    (record,) = run(Averaged, *settings)
    assert record["resumed_from_step"] == 7
    assert_same(record, expected)


@pytest.mark.parametrize(
    ("setting", "resumed"),
    [
        ("train.lr_step=2", 9),
        ("train.validate_every=2", 9),  # the third epoch is validated only in the shorter run
        ("train.schedule=cosine", 0),
        ("train.warmup=0.2", 0),
    ],
)
def test_more_epochs_continue_a_finished_run_where_that_equals_a_fresh_one(
    run, tmp_path, setting, resumed
):
    (fresh,) = run(Averaged, setting, "train.epochs=5", out=tmp_path / "fresh")
    (short,) = run(Averaged, setting, "train.epochs=3")
    (record,) = run(Averaged, setting, "train.epochs=5")
    assert record["resumed_from_step"] == resumed
    assert_same(record, fresh)
    assert run(Averaged, setting, "train.epochs=3") == [short]


class OnFrozenCSP(CSP):
    def __init__(self, config, backbone, task):
        super().__init__(config, backbone, task)
        self.vocabulary.requires_grad_(False)
        self.bias = nn.Parameter(torch.zeros(backbone.image.feature_width))

    def encode(self, images):
        return images + self.bias


def test_init_from_starts_at_a_runs_checkpoint_and_outlives_it(run, toy_folder, tmp_path):
    (first,) = run("csp", "train.lr=0.05", out=tmp_path / "first")
    start = f"train.init_from={tmp_path / 'first'}"
    (second,) = run(OnFrozenCSP, start, "train.lr=0")
    assert second["worlds"] == first["worlds"]
    assert second["config"]["train"]["init_from"].startswith(f"csp/{first['config_hash']}-seed0@")

    moved = shutil.move(first["run_dir"], tmp_path / "moved")
    assert run(OnFrozenCSP, f"train.init_from={moved}", "train.lr=0") == [second]
    photo = min((toy_folder / "images").iterdir())
    expected = czsl_bench.load(moved).predict(photo)
    shutil.rmtree(moved)
    assert czsl_bench.load(second["run_dir"], method=OnFrozenCSP).predict(photo) == expected


def test_init_from_names_the_tensor_that_does_not_fit(run, tmp_path):
    class Sized(Sound):
        @dataclass
        class Config:
            size: int = 2

        def add(self):
            self.table = nn.Parameter(torch.zeros(self.config.size))

    start = f"train.init_from={run(Sized, worlds='closed')[0]['run_dir']}"
    with pytest.raises(RunsFailed, match=r"'table' has shape \(2,\) in .* and \(3,\) here"):
        run(Sized, start, "method.size=3")
    with pytest.raises(RunsFailed, match="holds 'table', which this method does not have"):
        run(Sound, start)


def test_init_from_passes_on_what_the_source_loaded_and_knew(run):
    (first,) = run("csp", "train.lr=0.05", worlds="closed")
    (second,) = run(OnFrozenCSP, f"train.init_from={first['run_dir']}", worlds="closed")
    settings = [f"train.init_from={second['run_dir']}", "train.epochs=0", "train.fraction=0.5"]
    (third,) = run(OnFrozenCSP, *settings, worlds="closed")
    assert third["worlds"] == second["worlds"]
    assert torch.equal(weights(third, "initial.st")["vocabulary"], weights(first)["vocabulary"])
    assert second["side_information"] == []
    assert third["side_information"] == ["weights trained on 100% of the training images"]

"""A dataset with attributes and objects that training never shows."""

import shutil
from collections import defaultdict

import pytest
import torch

import czsl_bench
from czsl_bench.api import write_layout
from czsl_bench.data.layout import METADATA


@pytest.fixture
def held_out(toy_folder, tmp_path):
    """The toy photos, of which those of `wet` or `tree` are all in the test split."""
    folder = tmp_path / "held-out"
    shutil.copytree(toy_folder / "images", folder / "images")
    records = torch.load(toy_folder / METADATA)
    for record in records:
        if record["attr"] == "wet" or record["obj"] == "tree":
            record["set"] = "test"
    write_layout(folder, records)
    return folder


def test_each_group_has_the_accuracy_that_its_predictions_give(run, held_out):
    (record,) = run("csp", "train.lr=0.05", "train.epochs=4", datasets=held_out)
    assert list(record["groups"]) == ["closed", "open"]
    hits = defaultdict(list)
    found = czsl_bench.predict(record["run_dir"], split="test", top=99)
    val_bias = record["selection"]["closed"]["bias"]["exact"]
    for each in found:
        truth = each["truth"]
        new = truth["attr"] == "wet", truth["obj"] == "tree"
        group = {(0, 0): "pair", (1, 0): "attr", (0, 1): "obj", (1, 1): "both"}[new]
        hits["seen" if truth["seen"] else f"unseen_{group}"].append(each)

    def accuracies(bias):
        def is_right(each):
            top = max(each["top"], key=lambda p: p["score"] + (0 if p["seen"] else bias - val_bias))
            return (top["attr"], top["obj"]) == (each["truth"]["attr"], each["truth"]["obj"])

        return {name: sum(map(is_right, own)) / len(own) for name, own in hits.items()}

    def harmonic_mean(groups):
        names = [name for name in hits if name != "seen"]
        unseen = sum(groups[n] * len(hits[n]) for n in names) / sum(len(hits[n]) for n in names)
        return 2 * groups["seen"] * unseen / max(groups["seen"] + unseen, 1e-12)

    groups = record["groups"]["closed"]
    assert len(groups) == 5
    assert harmonic_mean(groups) == pytest.approx(record["worlds"]["closed"]["exact"]["H"])
    assert harmonic_mean(groups) > 0
    assert groups in [accuracies(bias) for bias in torch.linspace(-8, 8, 1601).tolist()]


def test_an_ordinary_split_has_no_groups(run):
    assert "groups" not in run("clip", worlds="closed")[0]

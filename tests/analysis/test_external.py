"""Records from another code base's scores, exported by the lines that the docs give."""

import csv
import json
import re
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import czsl_bench
from czsl_bench.cli import main
from czsl_bench.data.layout import read_dataset
from czsl_bench.errors import ConfigError, DataError
from czsl_bench.evaluation import npz
from czsl_bench.records import Record, read_record
from czsl_bench.reporting.ranking import ranking_of

DOCS = Path(__file__).parents[2] / "docs" / "evaluation.md"
(EXPORT,) = re.findall(r"```python\n(for name.*?)```", DOCS.read_text(encoding="utf-8"), re.S)
FLAGS = ["--name", "theirs", "--backbone", "tiny-clip"]


@pytest.fixture(scope="module")
def measured(toy_folder, tmp_path_factory):
    """A run of the zero-shot method, in both worlds."""
    options = {"backbone": "tiny-clip", "overrides": ["device=cpu", "precision=float32"]}
    options["overrides"].append("eval.feasibility=backbone")
    return czsl_bench.run("clip", toy_folder, out=tmp_path_factory.mktemp("runs"), **options)[0]


@pytest.fixture
def export(toy_folder, tmp_path, monkeypatch):
    """Run the docs' lines in `tmp_path`, with stand-ins for what a Troika-style script has."""
    monkeypatch.chdir(tmp_path)
    data = read_dataset(toy_folder)
    attrs, objs = list(data.attrs[::-1]), list(data.objs)  # not the order that czsl-bench has

    def names(pairs):
        return [(data.attrs[attr], data.objs[obj]) for attr, obj in pairs.tolist()]

    def their_dataset(split, world):
        return SimpleNamespace(
            phase=split.name,
            attrs=attrs,
            objs=objs,
            attr2idx={attr: i for i, attr in enumerate(attrs)},
            obj2idx={obj: i for i, obj in enumerate(objs)},
            pairs=list(product(attrs, objs)) if world == "open" else names(data.world_pairs(world)),
            train_pairs=names(data.train.pairs),
            val_pairs=names(data.val.pairs),
            test_pairs=names(data.test.pairs),
            labels=names(split.labels),
        )

    def predict_logits(model, dataset, config):
        logits = torch.tensor(model(dataset))
        attr_idx = torch.tensor([dataset.attr2idx[attr] for attr, _ in dataset.labels])
        obj_idx = torch.tensor([dataset.obj2idx[obj] for _, obj in dataset.labels])
        return logits, attr_idx, obj_idx, None, 0.0

    def run(world="closed", model=noisy):
        script = {"np": np, "predict_logits": predict_logits, "model": model, "config": None}
        script["val_dataset"] = their_dataset(data.val, world)
        script["test_dataset"] = their_dataset(data.test, world)
        exec(EXPORT, script)

    return run


def noisy(dataset, seed=0):
    true = np.array([[pair == label for pair in dataset.pairs] for label in dataset.labels])
    return np.random.default_rng(seed).random(true.shape) + 0.5 * true


@pytest.fixture
def record(toy_folder):
    def run(**options):
        defaults = {"name": "theirs", "backbone": "tiny-clip", "image_size": 32, "val": "val.npz"}
        return czsl_bench.record_scores("test.npz", dataset=toy_folder, **defaults | options)

    return run


def change(file, **arrays):
    with np.load(file) as old:
        np.savez(file, **dict(old) | arrays)


@pytest.mark.slow
def test_a_runs_own_scores_give_its_figures_and_its_ranking(measured, export, toy_folder, capsys):
    """The exported scores are those of a measured run, as `predict` gives them."""
    unmasked = {"backbone": "tiny-clip", "out": "unmasked"}
    settings = ["device=cpu", "precision=float32", "eval.feasibility=none"]
    (source,) = czsl_bench.run("clip", toy_folder, overrides=settings, **unmasked)
    for world in ("closed", "open"):

        def model(dataset, world=world):
            bias = source["selection"][world]["bias"]["exact"]
            options = {"split": dataset.phase, "world": world, "top": 99}
            rows = []
            for image in czsl_bench.predict(source["run_dir"], **options):
                scores = {
                    (top["attr"], top["obj"]): top["score"] - bias * (not top["seen"])
                    for top in image["top"]
                }
                rows.append([scores.get(pair, -99.0) for pair in dataset.pairs])
            return rows

        export(world, model)
        flags = ["--feasibility", "backbone"] if world == "open" else ["--no-backbone-tuned"]
        command = ["score", "test.npz", "--val", "val.npz", "--datasets", str(toy_folder)]
        assert main([*command, *FLAGS, *flags, "--json"]) == 0
        external = json.loads(capsys.readouterr().out)

    assert (external["external"], external["audit"]) == (True, None)
    assert external["backbone_tuned"] is False
    for field in ("flaws", "standard_split", "images_hash", "image_size", "pretrained"):
        assert external[field] == measured[field]
    assert external["candidates"] == {"closed": 12, "open": 20}
    assert external["worlds"]["closed"]["standard"] == measured["worlds"]["closed"]["standard"]
    assert external["validation"]["closed"]["exact"] == measured["validation"]["closed"]["exact"]
    for world in ("closed", "open"):
        assert external["worlds"][world]["exact"] == measured["worlds"][world]["exact"]
        assert ranking_of(Record(**external), world) == ranking_of(Record(**measured), world)
    thresholds = external["feasibility"]["thresholds"], measured["feasibility"]["thresholds"]
    assert thresholds[0]["exact"] == thresholds[1]["exact"]

    assert main(["leaderboard", "results", measured["run_dir"]]) == 0
    table = capsys.readouterr().out
    assert table.count("Measured on") == 1
    assert "theirs" in table
    assert "external" in table
    compared = czsl_bench.compare(external["run_dir"], measured["run_dir"], world="closed")
    assert compared["worlds"]["closed"]["difference"] == {"value": 0, "low": 0, "high": 0}
    assert compared["worlds"]["closed"]["errors"][0] == compared["worlds"]["closed"]["errors"][1]


def test_seeds_share_a_config_and_figures_are_never_replaced(export, record):
    export(model=lambda dataset: noisy(dataset, seed=1))
    second = record(seed=1)
    export()
    first = record()
    assert first["config_hash"] == second["config_hash"]
    assert first["worlds"]["closed"] == czsl_bench.score("test.npz").metrics
    assert record() == first
    change("test.npz", scores=-np.load("test.npz")["scores"])
    with pytest.raises(ConfigError, match="holds other closed-world figures for theirs, seed 0"):
        record()
    assert read_record(Path(first["run_dir"], "result.json")).as_dict()["worlds"] == first["worlds"]


@pytest.mark.parametrize(
    "alter", [lambda x: x, lambda x: x.astype("f4"), lambda x: x - 40, lambda x: 37.3 * x]
)
def test_one_file_is_not_several_seeds(export, record, alter):
    export()
    record()
    change("test.npz", scores=alter(np.load("test.npz")["scores"]))
    with pytest.raises(ConfigError, match=r"These scores are those of .*-seed0, and as another"):
        record(seed=1)
    assert len(czsl_bench.list_runs()) == 1


def test_one_file_in_two_results_folders_counts_once_in_a_table(export, record):
    export()
    record(seed=0, out="first")
    record(seed=1, out="second")
    export(model=lambda dataset: noisy(dataset, seed=2))
    record(seed=2, out="second")
    rows = csv.DictReader(czsl_bench.leaderboard(["first", "second"], format="csv").splitlines())
    assert {row["n"] for row in rows} == {"2"}


def outside_the_closed_world(dataset):
    listed = {*dataset.train_pairs, *dataset.val_pairs, *dataset.test_pairs}
    return np.array([pair not in listed for pair in dataset.pairs])


def of_other_objects(dataset):
    return np.array([[pair[1] != label[1] for pair in dataset.pairs] for label in dataset.labels])


BAKED = {
    "the field's": lambda data: np.where(outside_the_closed_world(data), -1e10, noisy(data)),
    "multiplied": lambda data: noisy(data) * ~outside_the_closed_world(data),
    "added": lambda data: noisy(data) - 100 * outside_the_closed_world(data),
    "lowest": lambda data: np.where(outside_the_closed_world(data), -3.4e38, noisy(data)),
    "by image": lambda data: np.where(of_other_objects(data), -1e4, noisy(data)),
}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("kind", BAKED)
def test_a_mask_inside_the_scores_is_refused(export, record, kind, order, monkeypatch):
    monkeypatch.setattr(npz, "BLOCK_CELLS", 100)
    export("open", BAKED[kind])
    change("test.npz", scores=np.asarray(np.load("test.npz")["scores"], order=order))
    with pytest.raises(DataError, match=r"test\.npz: Its scores hold a mask"):
        record(world="open", val=None)
    assert not Path("results").exists()


def test_a_mask_outside_the_scored_world_is_harmless(export, record):
    export("open")
    expected = czsl_bench.score("test.npz", "closed").metrics
    export("open", BAKED["the field's"])
    assert record(world="closed")["worlds"]["closed"] == expected


def unseen(dataset):
    return np.array([pair not in dataset.train_pairs for pair in dataset.pairs])


UNMASKED = {
    "probabilities": lambda data: torch.tensor(40 * noisy(data)).softmax(dim=1).numpy(),
    "log-probabilities": lambda data: torch.tensor(40 * noisy(data)).log_softmax(dim=1).numpy(),
    "one-hot": lambda data: np.eye(len(data.pairs))[noisy(data).argmax(axis=1)],
    "half precision": lambda data: (20 + 5 * noisy(data)).astype("f2"),
    "calibrated": lambda data: noisy(data) - 100 * unseen(data),
}


@pytest.mark.parametrize("kind", UNMASKED)
def test_unmasked_scores_of_any_shape_are_recorded(export, record, kind):
    export("open", UNMASKED[kind])
    assert record(world="open")["worlds"]["open"] == czsl_bench.score("test.npz", "open").metrics


def test_a_files_own_mask_and_threshold_are_recorded_and_outlast_the_closed_world(export, record):
    export("open", lambda dataset: noisy(dataset) - 5)
    arrays = np.load("test.npz")
    seen = (arrays["pairs"][:, None] == arrays["train_pairs"]).all(axis=2).any(axis=1)
    change("test.npz", feasibility=np.where(seen, 0, np.linspace(0.1, 0.9, 20)), threshold=0.5)
    record(val=None)
    found = record(val=None, world="closed")
    assert set(found["worlds"]) == {"closed", "open"}
    assert found["validation"] == {}
    assert found["feasibility"]["masked_images"] == czsl_bench.score("test.npz").masked_images
    assert found["worlds"]["open"]["standard"]["S"] > 0
    assert "threshold fixed at 0.5" in ranking_of(Record.model_validate(found), "open").feasibility
    assert czsl_bench.compare(found["run_dir"])["worlds"]["open"]["errors"] == [None]


def test_a_stale_open_world_is_scored_again(export, record):
    export("open")
    record(world="closed")
    current = record(feasibility="backbone")
    path = Path(current["run_dir"], "result.json")
    stale = json.loads(path.read_text())
    del stale["feasibility"]["masked_images"]
    stale["worlds"]["open"]["standard"]["S"] = 0.0
    path.write_text(json.dumps(stale))
    assert Record.model_validate(record(world="closed")).has_stale_open_world
    assert record(feasibility="backbone") == current


def swapped(values):
    return np.concatenate([values[-1:], values[1:-1], values[:1]])


@pytest.mark.parametrize(
    ("file", "array", "alter", "message"),
    [
        ("test", "labels", swapped, "row 0 of `labels` is 'wet tree', but the image .*shuffle"),
        ("test", "labels", lambda x: x[:-1], "has 20 labels for 21 images"),
        ("val", "labels", lambda x: x[[1, *range(1, len(x))]], "val split of toy: row 0 of"),
        ("test", "train_pairs", lambda x: x[1:], "`train_pairs` lacks 'Faux.Leather car'"),
        ("test", "eval_pairs", lambda x: np.vstack([x, [[2, 0]]]), "`eval_pairs` has 'old car'"),
        ("test", "pairs", lambda x: x[1:], "`pairs` lacks 'Faux.Leather car'"),
        ("test", "attrs", np.char.lower, "`train_pairs` has 'faux.leather car'"),
        ("test", "scores", lambda x: np.where(x < 0.1, -np.inf, x), "is -inf.*before any mask"),
    ],
)
def test_scores_that_differ_from_the_dataset_are_refused(
    export, record, file, array, alter, message
):
    export()
    change(f"{file}.npz", **{array: alter(np.load(f"{file}.npz")[array])})
    with pytest.raises(DataError, match=message):
        record()
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"world": "open"}, "`pairs` lacks 'Faux.Leather traffic_light'"),
        ({"val": "test.npz"}, "does not match the val split"),
        ({"name": "../up"}, "name=../up is not allowed"),
        ({"seed": -1}, "seed=-1 is not allowed"),
        ({"backbone": "tiny-clp", "image_size": None}, "Did you mean 'tiny-clip'"),
    ],
)
def test_bad_options_are_refused(export, record, options, message):
    export()
    with pytest.raises((ConfigError, DataError), match=message):
        record(**options)


def test_the_name_of_a_registered_method_gets_a_warning(export, record, caplog):
    export()
    record()
    assert "another --name" not in caplog.text
    record(name="troika")
    assert "troika is also a registered method" in caplog.text


def test_a_record_needs_its_three_flags(capsys):
    assert main(["score", "test.npz", *FLAGS]) == 2
    assert "Add --datasets." in capsys.readouterr().err

"""Comparisons of experiments whose scores the tests make up, so that the answers are known."""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import czsl_bench
from czsl_bench.analysis.finished import Places
from czsl_bench.analysis.seeds import open_comparable
from czsl_bench.analysis.wins import win_rows
from czsl_bench.cli import main
from czsl_bench.data.layout import read_dataset, write_layout
from czsl_bench.data.photos import open_image
from czsl_bench.errors import ConfigError


def noisy(skill, seed):
    """A model whose score for an image depends on its name, and not on its row."""

    def model(image, label, pairs):
        noise = np.random.default_rng([seed, *image.encode()]).normal(size=len(pairs))
        return noise + skill * np.array([pair == label for pair in pairs])

    return model


@pytest.fixture
def record(toy_folder, tmp_path):
    """Write an external record of a model, and return its folder."""

    def write(name, model, seed=0, folder=toy_folder):
        data = read_dataset(folder)
        pairs = data.world_pairs("closed").numpy()
        named = [(data.attrs[attr], data.objs[obj]) for attr, obj in pairs]
        for split in (data.val, data.test):
            labels = [(data.attrs[attr], data.objs[obj]) for attr, obj in split.labels.tolist()]
            scores = [model(*each, named) for each in zip(split.images, labels, strict=True)]
            np.savez(
                tmp_path / f"{split.name}.npz",
                attrs=data.attrs,
                objs=data.objs,
                pairs=pairs,
                train_pairs=data.train.pairs,
                eval_pairs=split.pairs,
                labels=split.labels,
                scores=np.array(scores, np.float32),
            )
        made = czsl_bench.record_scores(
            tmp_path / "test.npz",
            val=tmp_path / "val.npz",
            name=name,
            dataset=folder,
            backbone="tiny-clip",
            image_size=32,
            seed=seed,
            out=tmp_path / "results",
        )
        return Path(made["run_dir"])

    return write


def closed(*folders, **options):
    return czsl_bench.compare(*folders, **options)["worlds"]["closed"]


def rewrite(folder, **fields):
    path = folder / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def drop(folder, array):
    arrays = dict(np.load(folder / "images-closed.npz"))
    del arrays[array]
    np.savez(folder / "images-closed.npz", **arrays)


def test_a_folder_of_seeds_gives_their_mean_and_carries_their_spread(record, capsys):
    steady = [record("steady", noisy(9, seed), seed) for seed in range(3)]
    erratic = [record("erratic", noisy(skill, seed), seed) for seed, skill in enumerate([9, 0, 9])]
    assert closed(steady[1], erratic[1])["distinct"]

    found = closed(steady[0].parent, erratic[0].parent)
    aucs = [closed(run)["auc"][0]["value"] for run in erratic]
    assert found["auc"][0] == {"value": 1, "low": 1, "high": 1}
    assert found["auc"][1]["value"] == pytest.approx(np.mean(aucs))
    assert found["difference"]["value"] == pytest.approx(1 - np.mean(aucs))
    assert not found["distinct"]
    one_seed = closed(steady[1], erratic[1])["attributes"]
    assert [3 * gap["lead"] for gap in found["attributes"]] == pytest.approx(
        [gap["lead"] for gap in one_seed]
    )

    assert main(["compare", str(steady[0].parent), str(erratic[0].parent)]) == 0
    text = capsys.readouterr().out
    assert f"A: steady (external), seeds 0, 1, 2 ({steady[0].parent})" in text
    assert "within the noise of test images and seeds" in text
    assert main(["compare", str(steady[0]), str(erratic[0].parent)]) == 0
    assert "of B's seeds, and not the other's one seed" in capsys.readouterr().out


def takes_old_cats_for_leather(image, label, pairs):
    answer = ("Faux.Leather", "cat") if label == ("old", "cat") else label
    return [9.0 * (pair == answer) for pair in pairs]


def test_errors_name_what_an_attribute_is_confused_with(record, capsys):
    run = record("confused", takes_old_cats_for_leather)
    record("confused", noisy(99, 0), seed=1)
    # The test split has 6 old images and 6 cats, and one image is both.
    old = {"name": "old", "images": 6, "pair_error": 1 / 6, "own_error": 1 / 6}
    old["confused_with"] = [{"name": "Faux.Leather", "share": 1 / 6}]
    cat = {"name": "cat", "images": 6, "pair_error": 1 / 6, "own_error": 0, "confused_with": []}
    assert closed(run)["errors"] == [{"attributes": [old], "objects": [cat]}]
    (over_both_seeds,) = closed(run.parent)["errors"][0]["attributes"]
    assert over_both_seeds["confused_with"] == [{"name": "Faux.Leather", "share": 1 / 12}]
    assert main(["compare", str(run)]) == 0
    assert "old 6 16.7 16.7 Faux.Leather 16.7" in " ".join(capsys.readouterr().out.split())

    drop(run, "predicted")  # as in a run of an earlier release
    unknown = {"own_error": None, "confused_with": None}
    assert closed(run)["errors"] == [{"attributes": [old | unknown], "objects": [cat | unknown]}]
    assert main(["compare", str(run)]) == 0
    assert "taken for" not in capsys.readouterr().out


def test_records_in_another_order_are_aligned_or_refused(record, toy_folder, tmp_path):
    data, reordered = read_dataset(toy_folder), tmp_path / "reordered" / "toy"
    shutil.copytree(toy_folder / "images", reordered / "images")
    records = [
        {"image": image, "attr": data.attrs[attr], "obj": data.objs[obj], "set": split.name}
        for split in data.splits
        for image, (attr, obj) in zip(split.images, split.labels.tolist(), strict=True)
    ]
    write_layout(reordered, np.random.default_rng(0).permutation(records))
    first, second = record("a", noisy(2, 0)), record("b", noisy(1, 1))
    shuffled = record("c", noisy(1, 1), folder=reordered)
    assert closed(first, shuffled, top=99) == closed(first, second, top=99)

    drop(shuffled, "image_hashes")
    with pytest.raises(ConfigError, match="in another order and can't be matched"):
        closed(first, shuffled)
    rewrite(shuffled, images_hash="other")
    with pytest.raises(ConfigError, match="different splits or images"):
        closed(first, shuffled)


def test_unlike_conditions_are_named(record):
    first, second = record("a", noisy(2, 0)), record("b", noisy(2, 1))
    assert closed(first, second)["unlike"] == []
    rewrite(second, protocol=2, transductive=True, config={"train": {"fraction": 0.25}})
    assert closed(first, second)["unlike"] == [
        "protocol 1 against protocol 2",
        "train.fraction=1 against train.fraction=0.25",
        "not transductive against transductive",
    ]
    rewrite(first, backbone_hash="abc")
    rewrite(second, backbone_hash="def")
    assert closed(first, second)["unlike"][0] == "weights abc against weights def"


def test_a_folder_must_hold_one_experiment_and_each_seed_once(record):
    first, second = (record("a", noisy(2, seed), seed) for seed in range(2))
    record("b", noisy(2, 0))
    with pytest.raises(ConfigError, match=r"several experiments.* differ in method"):
        closed(first.parents[1])
    copy = shutil.copytree(first, first.with_name("copy"))
    with pytest.raises(ConfigError, match="holds seed 0 2 times"):
        closed(first.parent)
    shutil.rmtree(copy)
    rewrite(second, protocol=2)
    with pytest.raises(ConfigError, match="differ in protocol"):
        closed(first.parent)


def experiment(record, name, config_hash, seeds, **fields):
    """Write seeds of a method under a hash of the test's choice, as a search leaves them."""
    folders = []
    for seed in seeds:
        made = record(name, noisy(2, seed + sum(config_hash.encode())), seed)
        rewrite(made, config_hash=config_hash, **fields)
        folders.append(made.rename(made.with_name(f"{config_hash}-seed{seed}")))
    return folders


def seeds_of(*given, **options):
    return [run["seeds"] for run in czsl_bench.compare(*given, **options)["runs"]]


def test_a_name_or_a_hash_prefix_stands_for_its_seeds(record, tmp_path, monkeypatch, capsys):
    experiment(record, "base", "cc01", [0, 1])
    experiment(record, "mine", "ab12", [0, 1, 2], tuning={"trials": 3, "keys": ["train.lr"]})
    experiment(record, "mine", "ab34", [0], recipe={"changes": {"train.lr": 0.1}})
    assert seeds_of("mine@AB1", "base", out=tmp_path / "results") == [[0, 1, 2], [0, 1]]

    monkeypatch.chdir(tmp_path)
    Path("base").mkdir()  # as the source folder of a plugin
    assert seeds_of("base", "results/toy/tiny-clip/mine@ab3") == [[0, 1], [0]]
    for given in ("mine", "mine@ab", "mine@f", "results/toy/tiny-clip/mine"):
        assert main(["compare", given, "base"]) == 2
        message = capsys.readouterr().err
        assert "mine@ab12: toy; tiny-clip; seeds 0, 1, 2; chosen by a search" in message
        assert "mine@ab34: toy; tiny-clip; seed 0; train.lr=0.1" in message
    assert main(["profile", "mine@ab"]) == 2
    assert "mine@ab34: toy" in capsys.readouterr().err
    assert main(["compare", "mien"]) == 2
    assert "Did you mean 'mine'" in capsys.readouterr().err


def test_a_name_stands_for_the_newest_code_and_a_hash_for_any(record, tmp_path, caplog):
    caplog.set_level("INFO")
    experiment(record, "mine", "aa", [0, 1], code_hash="old", started="2026-01-01T00:00:00")
    experiment(record, "mine", "bb", [2], code_hash="new", started="2026-01-02T00:00:00")
    assert seeds_of("mine", "mine@a", out=tmp_path / "results") == [[2], [0, 1]]
    assert "Other code ran as mine@aa." in caplog.text


def test_accuracy_by_attribute_and_object_as_a_table_and_a_plot(record, tmp_path):
    confused, perfect = record("confused", takes_old_cats_for_leather), record("p", noisy(99, 0))
    found = closed(confused, perfect, output=tmp_path / "by.csv")["accuracy"]
    for group, name in (("attributes", "old"), ("objects", "cat")):
        assert {row["accuracy"] for row in found[1][group]} == {1}
        assert sum(row["images"] for row in found[0][group]) == 21
        wrong = [(row["name"], row["accuracy"]) for row in found[0][group] if row["accuracy"] < 1]
        assert wrong == [(name, 5 / 6)]
    lines = (tmp_path / "by.csv").read_text().splitlines()
    assert lines[0] == "Name,Images,Unseen,confused,p,Difference,Group"
    assert any(re.fullmatch(r"old,6,\d,83\.3,100\.0,-16\.7,Attributes", line) for line in lines)
    for suffix in ("md", "tex", "html"):
        closed(confused, output=tmp_path / f"by.{suffix}")
        assert re.search("Name.*old.*83.3", (tmp_path / f"by.{suffix}").read_text(), re.DOTALL)

    plot = partial(czsl_bench.plot, "accuracy", [confused, perfect], tmp_path / "by.svg")
    drawn = plot(attrs="old").read_text()
    assert "old (6)" in drawn and "cat (6)" in drawn and "wet (" not in drawn
    with pytest.raises(ConfigError, match="Did you mean 'old'"):
        plot(attrs="olde")


def test_the_wins_are_the_images_that_one_side_alone_gets_right(record, toy_folder, tmp_path):
    confused, perfect = record("confused", takes_old_cats_for_leather), record("p", noisy(99, 0))
    plot = partial(czsl_bench.plot, "wins", output=tmp_path / "wins.svg", dataset=toy_folder)
    drawn = plot([confused, perfect]).read_text()
    assert "confused is right and p wrong: 0 of 21" in drawn
    assert "p is right and confused wrong: 1 of 21" in drawn
    assert "✗ confused: Faux.Leather cat" in drawn and "✓ p: old cat" in drawn

    places, data = Places(toy_folder), read_dataset(toy_folder)
    _, row = win_rows(open_comparable([confused, perfect], places), "closed", seed=0)
    old_cat = data.test.labels.tolist().index([data.attrs.index("old"), data.objs.index("cat")])
    assert row.photos[0].tobytes() == open_image(data.test.paths[old_cat]).tobytes()

    record("confused", noisy(99, 1), seed=1)  # one of its seeds gets that image right
    with pytest.raises(ConfigError, match="No test image is right for every seed"):
        plot([confused.parent, perfect])
    with pytest.raises(ConfigError, match="compares two runs, and got 1"):
        plot([perfect])

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import czsl_bench
from czsl_bench.analysis.predict import _best, _find_pair, _rank, as_csv
from czsl_bench.cli import main
from czsl_bench.data.layout import read_dataset
from czsl_bench.errors import ConfigError, DataError, WeightsError

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("world", ["closed", "open"])
@pytest.mark.parametrize("method", ["clip", "dcda_prg", "compcos"])
def test_predictions_are_right_for_exactly_the_images_that_the_evaluator_counted(
    runs, method, world
):
    record = runs[method]
    found = czsl_bench.predict(record["run_dir"], split="test", world=world, top=2)
    kept = np.load(Path(record["run_dir"]) / f"images-{world}.npz")
    bias = record["selection"][world]["bias"]["exact"]
    right = np.where(kept["seen"], kept["breakpoints"] > bias, kept["breakpoints"] < bias)
    assert [each["rank"] == 1 for each in found] == right.tolist()
    assert [each["truth"]["seen"] for each in found] == kept["seen"].tolist()
    for each in found:
        assert (each["truth"].items() <= each["top"][0].items()) == (each["rank"] == 1)


@pytest.mark.parametrize(
    ("method", "world"), [("dcda_prg", "closed"), ("compcos", "closed"), ("compcos", "open")]
)
def test_validation_predictions_give_the_recorded_harmonic_mean(runs, method, world):
    found = czsl_bench.predict(runs[method]["run_dir"], split="val", world=world)
    seen, unseen = (
        np.mean([each["rank"] == 1 for each in found if each["truth"]["seen"] == kind])
        for kind in (True, False)
    )
    expected = runs[method]["validation"][world]["exact"]["H"]
    assert expected > 0
    assert 2 * seen * unseen / (seen + unseen) == pytest.approx(expected)


def test_correct_means_within_the_runs_top_k(toy_folder, tmp_path):
    options = {"backbone": "tiny-clip", "out": tmp_path, "overrides": ["eval.topk=3"]}
    (record,) = czsl_bench.run("clip", toy_folder, **options)
    found = czsl_bench.predict(record["run_dir"], split="val")
    seen, unseen = (
        np.mean([each["correct"] for each in found if each["truth"]["seen"] == kind])
        for kind in (True, False)
    )
    assert 2 * seen * unseen / (seen + unseen) == pytest.approx(
        record["validation"]["closed"]["exact"]["H"]
    )


def test_a_new_photo_is_scored_as_the_same_image_of_a_split(runs, toy_folder, tmp_path, capsys):
    run = runs["dcda_prg"]["run_dir"]
    expected = czsl_bench.predict(run, split="test", world="open")[3]
    (tmp_path / "new").mkdir()
    (tmp_path / "new" / "._junk.png").write_text("not a photo")
    Image.open(toy_folder / "images" / expected["image"]).save(tmp_path / "new" / "photo.PNG")
    assert (
        main(["predict", run, str(tmp_path / "new"), "device=cpu", "--world=open", "--json"]) == 0
    )
    (found,) = json.loads(capsys.readouterr().out)
    assert found.keys() == {"image", "top"}
    assert found["top"] == [pytest.approx(pair, abs=1e-4) for pair in expected["top"]]

    assert main(["predict", run, str(tmp_path / "new"), "--top", "99"]) == 0
    table = capsys.readouterr().out
    assert (table.count("(seen)"), table.count("(unseen)")) == (9, 5)


def test_the_csv_has_a_line_for_each_image(runs, tmp_path, toy_folder):
    run, path = runs["dcda_prg"]["run_dir"], tmp_path / "test.csv"
    assert main(["predict", run, "--split", "test", "--output", str(path)]) == 0
    lines = list(csv.DictReader(path.read_text().splitlines()))
    assert [line["image"] for line in lines] == list(read_dataset(toy_folder).test.images)
    for line in lines:
        assert line["correct"] == str(
            (line["attr"], line["obj"]) == (line["attr_1"], line["obj_1"])
        )
    assert "'=1+1" in as_csv([{"image": "=1+1", "top": []}])


@pytest.mark.parametrize("pair", ["old cat", "wet car", "old tree"])
def test_retrieval_ranks_by_the_pairs_lead_over_its_best_rival(runs, pair):
    run, leads = runs["compcos"]["run_dir"], {}
    found = czsl_bench.retrieve(run, pair, top=99)
    assert [each["score"] for each in found] == sorted((e["score"] for e in found), reverse=True)
    for each in found:
        assert each["match"] == (f"{each['truth']['attr']} {each['truth']['obj']}" == pair)
    if pair == "old tree":  # in no pair list, so the open world scored it
        assert found == czsl_bench.retrieve(run, pair, top=99, world="open")
        return
    for each in czsl_bench.predict(run, split="test", top=99):
        scores = {f"{top['attr']} {top['obj']}": top["score"] for top in each["top"]}
        leads[each["image"]] = scores.pop(pair) - max(scores.values())
    assert {Path(each["image"]).name: each["score"] for each in found} == pytest.approx(leads)


def test_pairs_are_read_as_people_type_them(toy_folder):
    dataset = read_dataset(toy_folder)
    assert _find_pair("faux leather Traffic light", dataset) == (0, 3)
    assert _find_pair(("orange", "orange"), dataset) == (2, 2)
    with pytest.raises(ConfigError, match="Did you mean 'wet car'"):
        _find_pair("wet carr", dataset)
    alike = type(dataset)(**vars(dataset) | {"attrs": ("a", "a_b"), "objs": ("b_c", "c")})
    with pytest.raises(ConfigError, match="'a b_c' or 'a_b c'"):
        _find_pair("a b c", alike)


def test_ties_go_to_the_first():
    scores = np.array([1.0, 3, 2, 3, 2])
    assert _best(scores, 3).tolist() == [1, 3, 2]
    assert [_rank(scores, place) for place in (-1, 0, 1, 2, 3, 4)] == [None, 5, 1, 3, 2, 4]


def test_a_moved_dataset_is_found_again_and_another_is_refused(copy, toy_folder, tmp_path):
    expected = czsl_bench.predict(copy, split="val")
    (copy / "sources.json").unlink()
    with pytest.raises(DataError, match="--datasets"):
        czsl_bench.predict(copy, split="val")
    moved = shutil.copytree(toy_folder, tmp_path / "moved")
    assert czsl_bench.predict(copy, split="val", dataset=moved) == expected

    first = next((moved / "images").iterdir())
    Image.new("RGB", (32, 32)).save(first)
    with pytest.raises(DataError, match="have changed"):
        czsl_bench.predict(copy, split="val", dataset=moved)
    with (moved / "compositional-split-natural" / "test_pairs.txt").open("a") as file:
        file.write("\nold car\n")
    with pytest.raises(DataError, match="not the split"):
        czsl_bench.predict(copy, split="val", dataset=moved)


def test_a_changed_feasibility_file_is_never_used_in_its_place(toy_folder, tmp_path):
    scores = torch.rand(4, 5)
    scores[read_dataset(toy_folder).train.pairs.unbind(dim=1)] = 0
    np.save(path := tmp_path / "feasible.npy", scores.flatten().numpy())
    options = {"backbone": "tiny-clip", "out": tmp_path, "overrides": [f"eval.feasibility={path}"]}
    run = czsl_bench.run("clip", toy_folder, **options)[0]["run_dir"]
    expected = czsl_bench.predict(run, split="val", world="open")
    (tmp_path / "elsewhere").mkdir()
    moved = shutil.copy(path, tmp_path / "elsewhere")
    np.save(path, 2 * scores.flatten().numpy())
    assert czsl_bench.predict(run, split="val", world="open") == expected  # the run kept its own
    Path(run, "labels.st").unlink()  # as in a run of an earlier release
    with pytest.raises(ConfigError, match=r"The run had eval\.feasibility"):
        czsl_bench.predict(run, split="val", world="open")
    again = {"world": "open", "overrides": [f"eval.feasibility={moved}"]}
    assert czsl_bench.predict(run, split="val", **again) == expected


def test_mistakes_are_named(runs, copy, tmp_path):
    (tmp_path / "bad.jpg").write_text("no photo")
    cases = [
        (ConfigError, "either some photos", (copy,), {}),
        (ConfigError, "one of: train, val, test", (copy,), {"split": "dev"}),
        (ConfigError, "top=0", (copy,), {"split": "val", "top": 0}),
        (ConfigError, r"\.csv", (copy,), {"split": "val", "output": copy / "result.json"}),
        (ConfigError, "holds 3 runs", (Path(runs["clip"]["run_dir"]).parents[3],), {}),
        (ConfigError, "The run had", (copy,), {"split": "val", "overrides": ["method.gnn=gat"]}),
        (DataError, "not the folder of a finished run", (tmp_path / "none",), {}),
        (
            DataError,
            r"(?s)2 of the photos.*bad\.jpg.*missing",
            (copy, [tmp_path / "bad.jpg", "x"]),
            {},
        ),
        (DataError, "Can't read", ("x" * 300,), {}),
        (DataError, "Can't read", (copy, "x" * 300), {}),
        (DataError, "holds no photos", (copy, copy), {}),
    ]
    for error, message, arguments, options in cases:
        with pytest.raises(error, match=message):
            czsl_bench.predict(*arguments, **options)
    with pytest.raises(ConfigError, match="takes the open world"):
        czsl_bench.retrieve(copy, "old car", world="closed")
    (copy / ".finishing").touch()
    with pytest.raises(DataError, match="half rewritten"):
        czsl_bench.predict(copy, split="val")
    (copy / ".finishing").unlink()
    (copy / "checkpoint.safetensors").unlink()
    with pytest.raises(WeightsError, match="checkpoint"):
        czsl_bench.predict(copy, split="val")


@pytest.mark.parametrize("world", ["closed", "open"])
def test_a_model_loads_and_predicts_with_its_dataset_gone(toy_folder, tmp_path, world):
    folder = shutil.copytree(toy_folder, tmp_path / "data" / "gone")
    settings = ["train.epochs=2", "train.fraction=0.7", "precision=float32"]
    options = {"backbone": "tiny-clip", "out": tmp_path, "overrides": settings}
    run = czsl_bench.run("cge", folder, **options)[0]["run_dir"]
    photos = read_dataset(toy_folder).test.paths[:3]
    kept = Path(run, "labels.st").rename(tmp_path / "kept")
    expected = czsl_bench.predict(run, photos, world=world)  # from the dataset itself
    kept.rename(Path(run, "labels.st"))
    shutil.rmtree(folder)

    assert czsl_bench.predict(run, photos, world=world) == expected
    model = czsl_bench.load(run, world=world)
    assert model.attrs == ("Faux.Leather", "old", "orange", "wet")
    assert model.objs == ("car", "cat", "orange", "traffic_light", "tree")
    found = model.predict([photos[0], Image.open(photos[1]).convert("RGBA"), str(photos[2])])
    assert [each["image"] for each in found] == [str(photos[0]), None, str(photos[2])]
    assert [each["top"] for each in found] == [each["top"] for each in expected]
    assert len(model.predict(Image.open(photos[0]), top=1)[0]["top"]) == 1
    with pytest.raises(ConfigError, match="paths or PIL images"):
        model.predict([np.zeros((8, 8, 3))])

import json
import shutil

import numpy as np
import pytest

import czsl_bench
from czsl_bench.cli import main
from czsl_bench.errors import ConfigError, DataError

pytestmark = pytest.mark.slow


def test_the_figures_are_the_records_and_the_lists_agree_with_predict(runs):
    records = runs["compcos"], runs["clip"]
    folders = [record["run_dir"] for record in records]
    result = czsl_bench.compare(*folders, top=99)
    assert list(result["worlds"]) == ["closed", "open"]
    for world, found in result["worlds"].items():
        aucs = [record["worlds"][world]["exact"]["AUC"] for record in records]
        assert [each["value"] for each in found["auc"]] == pytest.approx(aucs)
        assert found["difference"]["value"] == pytest.approx(aucs[0] - aucs[1])

        leads = {"attributes": {}, "objects": {}, "pairs": {}}
        for folder, sign in zip(folders, (1, -1), strict=True):
            for each in czsl_bench.predict(folder, split="test", world=world):
                attr, obj = each["truth"]["attr"], each["truth"]["obj"]
                for group, name in zip(leads.values(), (attr, obj, f"{attr} {obj}"), strict=True):
                    group[name] = group.get(name, 0) + sign * (each["rank"] == 1)
        for group, expected in leads.items():
            assert found[group]
            assert {g["name"]: g["lead"] for g in found[group]} == {
                name: lead for name, lead in expected.items() if lead
            }
            sizes = [abs(gap["lead"]) for gap in found[group]]
            assert sizes == sorted(sizes, reverse=True)


@pytest.mark.parametrize("world", ["closed", "open"])
def test_a_run_saves_the_pairs_that_predict_gives(runs, world):
    folder = runs["compcos"]["run_dir"]
    kept = np.load(f"{folder}/images-{world}.npz")
    saved = [(kept["attrs"][attr], kept["objs"][obj]) for attr, obj in kept["predicted"]]
    best = (each["top"][0] for each in czsl_bench.predict(folder, split="test", world=world))
    assert saved == [(top["attr"], top["obj"]) for top in best]


def test_a_run_does_not_differ_from_itself(runs, copy, capsys):
    assert main(["compare", runs["dcda_prg"]["run_dir"], str(copy), "--world", "open"]) == 0
    text = capsys.readouterr().out
    assert "+0.00 to +0.00" in text
    assert "within the test images' noise" in text
    assert "Closed" not in text


def test_a_clear_lead_is_called_one(runs, copy, capsys):
    kept = dict(np.load(copy / "images-closed.npz"))
    np.savez(copy / "images-closed.npz", **kept | {"breakpoints": np.where(kept["seen"], 99, -99)})
    assert main(["compare", runs["clip"]["run_dir"], str(copy), "--world", "closed"]) == 0
    text = capsys.readouterr().out
    assert "B is ahead by more" in text
    assert "100.00 to 100.00" in text


def test_one_run_gets_its_interval_and_needs_no_dataset(copy, capsys):
    (copy / "sources.json").unlink()
    assert main(["compare", str(copy), "--json"]) == 0
    (auc,) = json.loads(capsys.readouterr().out)["worlds"]["closed"]["auc"]
    assert auc["low"] <= auc["value"] < auc["high"]


def test_a_folder_without_names_takes_them_from_the_dataset(runs, copy):
    expected = czsl_bench.compare(copy, runs["clip"]["run_dir"])
    kept = np.load(copy / "images-closed.npz")
    np.savez(copy / "images-closed.npz", **{k: kept[k] for k in set(kept) - {"attrs", "objs"}})
    assert czsl_bench.compare(copy, runs["clip"]["run_dir"]) == expected


def test_unlike_runs_are_refused_or_flagged(runs, copy):
    original = json.loads((copy / "result.json").read_text())

    def compare(**changes):
        (copy / "result.json").write_text(json.dumps(original | changes))
        return czsl_bench.compare(runs["clip"]["run_dir"], copy)

    with pytest.raises(ConfigError, match="different splits or images"):
        compare(split_hash="other")
    with pytest.raises(ConfigError, match="different splits or images"):
        compare(content_hash="other", images_hash="other")
    with pytest.raises(ConfigError, match="can't be matched"):
        compare(content_hash="other", images_hash=None)
    with pytest.raises(ConfigError, match=r"differ in eval\.topk"):
        compare(topk=2)
    assert compare(image_size=64)["worlds"]["closed"]["unlike"] == ["32 px against 64 px"]
    (copy / "images-open.npz").write_bytes(b"PK\3\4 cut short")
    with pytest.raises(DataError, match=r"images-open\.npz is missing or damaged"):
        compare()


def test_seeds_that_would_not_share_a_row_are_not_averaged(copy, tmp_path):
    record = json.loads((copy / "result.json").read_text())
    other = shutil.copytree(copy, tmp_path / "other")
    (other / "result.json").write_text(json.dumps(record | {"seed": 1, "backbone_tuned": True}))
    with pytest.raises(ConfigError, match="differ in backbone_tuned"):
        czsl_bench.compare(tmp_path)

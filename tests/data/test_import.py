import itertools
import json
import shutil
import sys

import pytest
from PIL import Image

import czsl_bench
from czsl_bench.cli import main
from czsl_bench.data.layout import read_dataset

PAIRS = list(itertools.product(("dark_blue", "old", "red"), ("café", "car", "cat", "hat")))


@pytest.fixture
def table(tmp_path):
    """Six photos of each pair, both in `attr obj` folders and in a table."""
    lines = ["image,attribute,object"]
    for number, ((attr, obj), i) in enumerate(itertools.product(PAIRS, range(6))):
        path = tmp_path / "photos" / f"{attr} {obj}" / f"Shot {i}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (number, 0, 0)).save(path)
        lines.append(f"{path.relative_to(tmp_path)},{attr.replace('_', ' ')},{obj}")
    (tmp_path / "labels.csv").write_text("\n".join(lines), encoding="utf-8")
    return tmp_path / "labels.csv"


def edit(table, change):
    header, *rows = table.read_text(encoding="utf-8").splitlines()
    table.write_text("\n".join(change(header, rows)), encoding="utf-8")


def test_photos_and_a_table_become_a_leaderboard_in_two_commands(table, tmp_path, capsys):
    def sources():
        return {p: p.read_bytes() for p in [table, *(tmp_path / "photos").rglob("*.png")]}

    before, mine = sources(), str(tmp_path / "mine")
    assert main(["data", "import", str(table), "--out", mine]) == 0
    options = ["--backbone", "tiny-clip", "--out", str(tmp_path / "results")]
    assert main(["run", "--methods", "clip", "--datasets", mine, *options]) == 0
    assert "AUC" in capsys.readouterr().out
    assert sources() == before


def test_the_split_depends_on_the_seed_and_not_on_the_form(data, table, tmp_path):
    def split_hash(source, out, *options):
        return data("import", source, "--out", tmp_path / out, *options)[1]["split_hash"]

    clean = split_hash(table, "a")
    (tmp_path / "photos" / "red car" / "Thumbs.db").touch()
    assert split_hash(tmp_path / "photos", "b") == clean
    edit(table, lambda head, rows: [head, *(r.upper().replace("/", "\\") for r in rows[::-1])])
    assert split_hash(table, "c") == split_hash(table, "a") == clean
    assert split_hash(table, "d", "--seed", 1) != clean
    code, _, err = data("import", table, "--out", tmp_path / "a", "--seed", 1)
    assert code == 2 and "never replaces" in err
    assert read_dataset(tmp_path / "a").split_hash == clean


def test_a_given_split_is_kept_and_its_leak_refused(data, table, tmp_path):
    splits = ["train"] * 3 + ["valid", "test", "test"]
    edit(table, lambda h, rows: [h + ",set", *(f"{r},{splits[i % 6]}" for i, r in enumerate(rows))])
    report = data("import", table, "--out", tmp_path / "a")[1]
    assert report["images"] == {"train": 36, "val": 12, "test": 24}
    shutil.copy(tmp_path / "photos/red car/Shot 0.png", tmp_path / "photos/red car/Shot 5.png")
    code, _, err = data("import", table, "--out", tmp_path / "b")
    assert code == 2 and "Shot 5.png" in err and not (tmp_path / "b").exists()


@pytest.mark.parametrize(("torn", "leaked"), [("aaabcd", 0), ("aaabac", 12), ("aaabbb", 24)])
def test_a_torn_group_is_a_flaw_that_the_dataset_keeps(data, table, tmp_path, torn, leaked):
    splits, out = ["train"] * 3 + ["val", "test", "test"], tmp_path / "a"
    cells = [f"{splits[i % 6]},{i // 6}{torn[i % 6]}" for i in range(72)]
    edit(table, lambda h, rows: [f"{h},split,group", *map(",".join, zip(rows, cells, strict=True))])
    assert data("import", table, "--out", out)[0] == (2 if leaked else 0)
    assert data("import", table, "--out", out, "--allow-flaws")[0] == 0
    code, report, _ = data("check", out)
    assert (code, len(report["flaws"])) == (2 if leaked else 0, leaked)
    assert all("shares the group" in flaw for flaw in report["flaws"])


def test_a_missing_photo_is_named_with_its_row(data, table, tmp_path):
    (tmp_path / "photos/dark_blue café/Shot 1.png").unlink()
    code, _, err = data("import", table, "--out", tmp_path / "a")
    assert code == 2 and "Shot 1.png" in err and "row 3" in err
    report = data("import", table, "--out", tmp_path / "a", "--allow-flaws")[1]
    assert sum(report["images"].values()) == 71


def test_groups_and_copies_stay_together(data, table, tmp_path):
    edit(table, lambda h, rows: [h + ",group", *(f"{r},{i // 2}" for i, r in enumerate(rows))])
    for folder in (tmp_path / "photos").iterdir():
        Image.open(folder / "Shot 1.png").save(folder / "Shot 2.png", "BMP")
    assert data("import", table, "--out", tmp_path / "a")[0] == 0
    for split in read_dataset(tmp_path / "a").splits:
        for first in [image for image in split.images if "Shot 0" in image]:
            assert {first.replace("0", i) for i in "123"} <= set(split.images)


def test_an_ambiguous_folder_name_is_refused(data, table, tmp_path):
    (tmp_path / "photos/dark_blue car").rename(tmp_path / "photos/dark blue car")
    code, _, err = data("import", tmp_path / "photos", "--out", tmp_path / "a")
    assert code == 2 and "dark blue car" in err


def test_split_folders_may_be_inside_the_pairs(data, table, tmp_path):
    for path in list((tmp_path / "photos").rglob("*.png")):
        folder = path.parent / {"0": "Valid", "1": "test"}.get(path.stem[-1], "train")
        folder.mkdir(exist_ok=True)
        path.rename(folder / path.name)
    report = data("import", tmp_path / "photos", "--out", tmp_path / "a")[1]
    assert report["images"] == {"train": 48, "val": 12, "test": 12}


@pytest.mark.parametrize(
    ("name", "cells", "warning"),
    [
        ("group", ["item", ""], "36 photos have no group"),
        ("fold", ["train", "test"], "Column 4 ('fold') looks like a split"),
        ("", ["train", "test"], "Column 4 looks like a split"),
    ],
)
def test_a_column_that_is_not_followed_draws_a_warning(data, table, tmp_path, name, cells, warning):
    edit(table, lambda h, rs: [f"{h},{name}", *(f"{r},{cells[i % 2]}" for i, r in enumerate(rs))])
    code, _, err = data("import", table, "--out", tmp_path / "a")
    assert code == 0 and warning in err


def test_copies_with_different_labels_draw_a_warning(data, table, tmp_path):
    shutil.copy(tmp_path / "photos/red car/Shot 0.png", tmp_path / "photos/old car/Shot 0.png")
    [warning] = data("import", table, "--out", tmp_path / "a")[1]["warnings"]
    assert "different labels (1): photos/old car/Shot 0.png and photos/red car" in warning


def test_a_table_in_the_wrong_folder_says_where_paths_start(data, table, tmp_path):
    moved = table.rename(tmp_path / "photos" / table.name)
    code, _, err = data("import", moved, "--out", tmp_path / "a")
    assert code == 2 and "start from the table's folder" in err and "--allow-flaws" not in err


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows such a name")
def test_a_folder_name_that_is_not_text_is_refused(data, table, tmp_path):
    (tmp_path / "photos/red café").rename(tmp_path / "photos/red caf\udce9")
    code, _, err = data("import", tmp_path / "photos", "--out", tmp_path / "a")
    assert code == 2 and "not UTF-8" in err


def test_the_output_may_be_a_mounted_disk(data, table, other_disk):
    (other_disk / ".gitkeep").touch()
    assert data("import", table, "--out", other_disk)[0] == 0
    assert sum(map(len, read_dataset(other_disk).splits)) == 72
    assert [path.name for path in other_disk.glob(".*")] == [".gitkeep"]


@pytest.mark.parametrize("clutter", ["@eaDir", "#recycle", "@__thumb", "Thumbnails"])
def test_thumbnails_and_deleted_files_are_not_imported(data, table, tmp_path, clutter):
    for inside in ("", "red car"):
        folder = tmp_path / "photos" / inside / clutter / "Shot 0.png"
        folder.mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(folder / "SYNOPHOTO_THUMB_M.jpg")
    report = data("import", tmp_path / "photos", "--out", tmp_path / "a")[1]
    assert sum(report["images"].values()) == 72


@pytest.mark.parametrize(
    "name", ["red_car 2", "red_car copy", "red_car (1)", "red car(1)", "red_car Kopie", "old_hat 2"]
)
def test_a_copied_folder_is_refused_by_name(data, table, tmp_path, name):
    (tmp_path / "photos/red car").rename(tmp_path / "photos/red_car")
    shutil.copytree(tmp_path / "photos/red_car", tmp_path / "photos" / name)
    code, _, err = data("import", tmp_path / "photos", "--out", tmp_path / "a")
    assert code == 2 and f"{name} looks like a copy of" in err


def test_objects_may_be_digits(data, table, tmp_path):
    for folder in list((tmp_path / "photos").glob("* hat")):
        folder.rename(folder.with_name(folder.name.replace("hat", "2")))
    assert data("import", tmp_path / "photos", "--out", tmp_path / "a")[0] == 0
    assert read_dataset(tmp_path / "a").objs == ("2", "café", "car", "cat")


@pytest.fixture
def shop(table, tmp_path):
    """The photos as shop/images/ID.png, and their records."""
    (tmp_path / "shop/images").mkdir(parents=True)
    records = []
    for number, path in enumerate(sorted((tmp_path / "photos").rglob("*.png")), start=1000):
        shutil.copy(path, tmp_path / f"shop/images/{number}.png")
        colour, kind = path.parent.name.split()
        records.append({"id": number, "baseColour": colour, "articleType": kind, "category": "x"})
    return records


def labels_by_image(folder):
    dataset = read_dataset(folder)
    return {
        image: (dataset.attrs[attr], dataset.objs[obj])
        for split in dataset.splits
        for image, (attr, obj) in zip(split.images, split.labels.tolist(), strict=True)
    }


def test_a_shops_export_is_read_with_its_own_headers_and_ids(data, shop, tmp_path):
    styles, images, out = tmp_path / "styles.csv", tmp_path / "shop/images", tmp_path / "a"
    rows = [["Spring range"], shop[0], *(record.values() for record in shop)]
    styles.write_text("\n".join(";".join(map(str, row)) for row in rows), encoding="utf-8")
    code, _, err = data("import", styles, "--out", out, "--columns", "object=articleType")
    assert code == 2 and "--columns object=articleType,image=HEADER,attribute=HEADER" in err

    options = ["--out", out, "--columns", "image=id, attribute=basecolour, object=articleType"]
    code, _, err = data("import", styles, *options)
    assert code == 2 and "--images DIR" in err
    assert data("import", styles, *options, "--images", images)[0] == 0
    assert labels_by_image(out) == {
        f"{r['id']}.png": (r["baseColour"], r["articleType"]) for r in shop
    }

    shutil.copy(images / "1000.png", images / "1000.JPG")
    code, _, err = data("import", styles, *options, "--images", images)
    assert code == 2 and "'1000' could be '1000.JPG' or '1000.png'" in err


def test_a_hugging_face_folder_keeps_its_splits(data, shop, tmp_path):
    for position, record in enumerate(shop):
        split = ["train", "train", "train", "validation", "test", "test"][position % 6]
        (folder := tmp_path / "hub" / split).mkdir(parents=True, exist_ok=True)
        name = f"{record['id']}.png"
        shutil.copy(tmp_path / "shop/images" / name, folder)
        with (folder / "metadata.jsonl").open("a") as file:
            print(json.dumps(record | {"file_name": name}), file=file)
    options = ["--out", tmp_path / "a", "--columns", "attribute=baseColour,object=articleType"]
    report = data("import", tmp_path / "hub", *options)[1]
    assert report["images"] == {"train": 36, "val": 12, "test": 24}
    assert labels_by_image(tmp_path / "a")["validation/1003.png"] == ("dark_blue", "café")


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--columns", "imgae=id", "Did you mean 'image'?"),
        ("--columns", "image", "Write COLUMN=HEADER"),
        ("--columns", "image=a,image=b", "names the image twice"),
        ("--columns", "attribute=object", "one header"),
        ("--columns", "group=item", "there is no column 'item'"),
        ("--images", "nowhere", "is no folder"),
        ("--train-share", "80", "between 0 and 1"),
    ],
)
def test_a_mistyped_option_is_named(data, table, tmp_path, option, value, message):
    code, _, err = data("import", table, "--out", tmp_path / "a", option, value)
    assert code == 2 and message in err


def test_a_share_that_cannot_be_met_draws_a_warning(data, table, tmp_path):
    met = data("import", table, "--out", tmp_path / "a", "--train-share", 0.5)[1]
    assert met["images"]["train"] == pytest.approx(36, abs=2) and met["warnings"] == []
    missed = data("import", table, "--out", tmp_path / "b", "--train-share", 0.95)[1]
    share = missed["images"]["train"] / 72
    assert f"Training has {share:.0%} of the photos, not the 95%" in missed["warnings"][0]


def trained_names(dataset):
    attrs, objs = dataset.train.labels.T.tolist()
    return {dataset.attrs[i] for i in attrs}, {dataset.objs[i] for i in objs}


@pytest.mark.parametrize("seed", range(4))
def test_a_share_of_a_datasets_attributes_is_kept_out_of_training(data, toy_folder, tmp_path, seed):
    options = ["--out", tmp_path / "a", "--unseen-attrs", 0.25, "--seed", seed]
    [warning] = data("import", toy_folder, *options)[1]["warnings"]
    before, after = read_dataset(toy_folder), read_dataset(tmp_path / "a")
    attrs, objs = trained_names(after)
    [unseen] = set(before.attrs) - attrs
    assert warning == f"Attributes never seen in training: {unseen}."
    assert (after.attrs, after.objs, objs) == (before.attrs, before.objs, set(before.objs))
    labels = labels_by_image(toy_folder)
    assert labels_by_image(tmp_path / "a") == {
        image: pair for image, pair in labels.items() if "train" not in image or pair[0] != unseen
    }
    assert set(after.test.images) == set(before.test.images)


def test_named_attributes_and_objects_are_unseen_in_a_cut_split_that_runs(data, table, tmp_path):
    out = tmp_path / "a"
    options = ["--unseen-attrs", "Dark Blue", "--unseen-objs", "HAT"]
    assert data("import", table, "--out", out, *options)[0] == data("check", out)[0] == 0
    attrs, objs = trained_names(read_dataset(out))
    assert "dark_blue" not in attrs and "hat" not in objs
    settings = {"train.epochs": 1, "eval.feasibility": "backbone"}
    [record] = czsl_bench.run("csp", out, backbone="tiny-clip", out=tmp_path, overrides=settings)
    assert record["candidates"]["open"] == 12


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("rde", "no test photo shows. Did you mean 'red'?"),
        ("25", "Give names, or a share such as 0.25"),
        ("0.0", "above 0"),
        ("0.99", "leaves some of the 3 names"),
        ("old,red,dark_blue", "no seen pair left"),
    ],
)
def test_unseen_names_that_cannot_be_met_are_refused(data, table, tmp_path, value, message):
    code, _, err = data("import", table, "--out", tmp_path / "a", "--unseen-attrs", value)
    assert code == 2 and message in err and not (tmp_path / "a").exists()

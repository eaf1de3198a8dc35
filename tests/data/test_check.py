import itertools
import shutil
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

import czsl_bench
from czsl_bench.cli import main
from czsl_bench.data import check, hashing
from czsl_bench.data.layout import METADATA, PAIR_LISTS, SPLITS, read_dataset, write_layout
from czsl_bench.data.metadata import load_records
from czsl_bench.errors import DataError
from czsl_bench.hooks import DatasetSpec
from czsl_bench.registry import Registry

SPOILERS = {
    "missing": lambda train, test: test.unlink(),
    "cut": lambda train, test: test.write_bytes(test.read_bytes()[:200]),
    "leaked": shutil.copyfile,
}


def spoil(folder, how):
    dataset = read_dataset(folder)
    SPOILERS[how](dataset.train.paths[0], dataset.test.paths[-1])
    return dataset.test.paths[-1].name


def plan(dataset, tmp_path, **options):
    options |= {"backbone": "tiny-clip", "worlds": "closed", "out": tmp_path / "out"}
    return czsl_bench.run("clip", dataset, dry_run=True, **options)


def test_a_sound_dataset_is_counted(data, toy_folder, capsys):
    code, report, err = data("check", toy_folder)
    assert (code, err) == (0, "")
    assert (report["attrs"], report["objs"], report["seen_pairs"]) == (4, 5, 9)
    assert report["images"] == {"train": 27, "val": 17, "test": 21}
    main(["data", "check", str(toy_folder)])
    assert " ".join(capsys.readouterr().out.split()).endswith("toy 4 / 5 9 27 9 / 2 17 9 / 3 21")


@pytest.mark.slow
@pytest.mark.parametrize("how", SPOILERS)
def test_a_flaw_is_an_error_unless_allowed_or_official(data, own_toy, tmp_path, how):
    name = spoil(own_toy, how)
    code, _, err = data("check", own_toy)
    assert code == 2 and name in err
    with pytest.raises(DataError, match=name):
        plan(own_toy, tmp_path)
    assert data("check", own_toy, "--allow-flaws")[0] == 0

    own_toy.rename(tmp_path / "mit-states")
    code, _, err = data("check", "mit-states", "--data-root", tmp_path)
    assert code == 0 and name in err and "4 attrs, not 115" in err
    assert plan("mit-states", tmp_path, data_root=tmp_path)[0]["status"] == "would run"


@pytest.mark.slow
def test_going_on_leaves_an_unusable_image_out_and_ranks_apart(own_toy, tmp_path):
    assert plan(own_toy, tmp_path) == plan(own_toy, tmp_path, allow_flaws=True)
    whole = read_dataset(own_toy).split_hash
    spoil(own_toy, "cut")
    options = ["--backbone", "tiny-clip", "--out", str(tmp_path / "out"), "--allow-flaws"]
    assert main(["run", "--methods", "clip", "--datasets", str(own_toy), *options]) == 0
    records = [path.read_text() for path in (tmp_path / "out").rglob("*.json")]
    assert any("split_hash" in text and whole not in text for text in records)


def test_an_image_is_decoded_once_until_it_changes(own_toy, tmp_path, monkeypatch):
    decoded, decode = [], hashing.decode_photos
    monkeypatch.setenv("CZSL_BENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(hashing, "decode_photos", lambda some: decoded.extend(some) or decode(some))
    plan(own_toy, tmp_path), plan(own_toy, tmp_path)
    assert len(decoded) == 65
    name = spoil(own_toy, "cut")
    with pytest.raises(DataError, match=name):
        plan(own_toy, tmp_path)
    assert [path.name for path in decoded[65:]] == [name]


@pytest.mark.parametrize("cache", ["damaged", "no folder"])
def test_the_check_does_without_a_usable_cache(own_toy, tmp_path, monkeypatch, cache):
    monkeypatch.setenv("CZSL_BENCH_CACHE", str(tmp_path / "cache"))
    spoil(own_toy, "leaked")
    if cache == "damaged":
        flaw_counts(own_toy)
        for note in (tmp_path / "cache" / "hashes").glob("*.json"):
            note.write_text("{")
    else:
        (tmp_path / "cache").touch()
    assert flaw_counts(own_toy).leaked == 1


@pytest.mark.parametrize(("earlier", "later"), list(itertools.combinations(SPLITS, 2)))
@pytest.mark.parametrize("saved_as", ["PNG", "BMP"])
def test_the_same_pixels_in_another_file_leak(own_toy, earlier, later, saved_as):
    dataset = read_dataset(own_toy)
    original, copy = getattr(dataset, earlier).paths[0], getattr(dataset, later).paths[0]
    Image.open(original).save(original, "JPEG")
    assert flaw_counts(own_toy).leaked == 0
    Image.open(original).save(copy, saved_as)
    [flaw] = czsl_bench.check_dataset(own_toy)["flaws"]
    assert flaw == f"the {later} image {copy} is the {earlier} image {original}"


def test_the_test_records_as_validation_are_a_leak(own_toy, tmp_path):
    records = [r for r in load_records(own_toy / METADATA) if r["set"] != "val"]
    write_layout(own_toy, records + [r | {"set": "val"} for r in records if r["set"] == "test"])
    with pytest.raises(DataError, match=r"leak between splits \(21\)"):
        plan(own_toy, tmp_path)
    assert flaw_counts(own_toy).leaked == 21


@pytest.mark.parametrize("file", [METADATA, f"{PAIR_LISTS}/val_pairs.txt", "images/*_0.png"])
def test_a_git_lfs_pointer_is_named(data, own_toy, lfs_pointer, file):
    shutil.copyfile(lfs_pointer, next(own_toy.glob(file)))
    code, _, err = data("check", own_toy)
    assert code == 2 and "`git lfs pull`" in err


def test_a_split_without_unseen_images_stops_before_training(own_toy, tmp_path):
    records = load_records(own_toy / METADATA)
    seen = {(r["attr"], r["obj"]) for r in records if r["set"] == "train"}
    write_layout(
        own_toy, [r for r in records if r["set"] != "test" or (r["attr"], r["obj"]) in seen]
    )
    with pytest.raises(DataError, match="test split has no unseen images"):
        plan(own_toy, tmp_path)


def test_odd_splits_warn(data, own_toy):
    with (own_toy / PAIR_LISTS / "val_pairs.txt").open("a") as file:
        file.writelines(f"a{i % 449} o{i}\n" for i in range(865))
    code, _, err = data("check", own_toy)
    assert code == 0
    assert "older 453 × 870 C-GQA" in err
    assert "with no val image: a0 o0;" in err
    assert "Objects never seen in training: o0;" in err


def test_unreadable_metadata_is_named(data, own_toy):
    (own_toy / METADATA).write_text("<html>")
    code, _, err = data("check", own_toy)
    assert code == 2 and str(own_toy / METADATA) in err


def add_record(folder, **changes):
    """Add a copy of the last test record, and return its image."""
    records = load_records(folder / METADATA)
    torch.save([*records, records[-1] | changes], folder / METADATA)
    return records[-1]["image"]


def flaw_counts(folder, entry=None):
    return check.check_before_training(read_dataset(folder), entry, Registry(), True).flaws


def test_a_repeated_record_is_named_and_stays(data, own_toy):
    image = add_record(own_toy)
    code, report, err = data("check", own_toy)
    assert (code, report["images"]["test"]) == (0, 22)
    assert f"Repeated records, which count each time (1): {image} in test." in err


def test_contradictory_labels_are_a_flaw(data, own_toy, tmp_path):
    image = add_record(own_toy, attr="old", obj="cat")
    code, _, err = data("check", own_toy)
    assert code == 2 and "contradictory labels (1)" in err and f"{image} is 'old cat' and" in err
    with pytest.raises(DataError, match="contradictory"):
        plan(own_toy, tmp_path)
    assert flaw_counts(own_toy) == (0, 1, 0)


def test_a_skipped_record_is_named_and_counted(data, own_toy):
    assert flaw_counts(own_toy) == (0, 0, 0)
    image = add_record(own_toy, attr="Old", obj="cat")
    code, _, err = data("check", own_toy)
    assert code == 0 and f"record 66, {image}, labelled 'Old cat' (the lists have 'old cat')" in err
    assert flaw_counts(own_toy) == (0, 0, 1)


@pytest.mark.parametrize(("test_images", "skipped"), [(21, 0), (22, 1)])
def test_an_official_split_with_its_cards_counts_skips_nothing(own_toy, test_images, skipped):
    add_record(own_toy, attr="unlisted")
    card = {"official": True, "counts": {"test": {"images": test_images}}}
    entry = SimpleNamespace(spec=DatasetSpec("toy", card=card))
    assert flaw_counts(own_toy, entry).skipped == skipped


def test_a_name_too_long_for_a_text_tower_is_named(data, own_toy):
    records, name = load_records(own_toy / METADATA), "very_" * 80 + "old"
    write_layout(own_toy, [r | {"attr": name} if r["attr"] == "old" else r for r in records])
    [warning] = data("check", own_toy)[1]["warnings"]
    assert "too long for a text tower" in warning and name[:80] in warning

"""Copies of a dataset as mirrors, older releases and other benchmarks lay them out."""

import shutil

import pytest
import torch

import czsl_bench
from czsl_bench.data.layout import METADATA, PAIR_LISTS, read_dataset, write_layout
from czsl_bench.data.metadata import load_records
from czsl_bench.data.pair_lists import read_pair_list
from czsl_bench.errors import DataError
from czsl_bench.recipes import resolve_recipe
from czsl_bench.registry import Registry
from czsl_bench.training.build import method_class

COUNTS = {"train": 27, "val": 17, "test": 21}
PAIRS = {("dark blue", "coffee cup"), ("dark blue", "hat"), ("old", "café")}


def identity(folder):
    dataset = read_dataset(folder)
    return dataset.split_hash, dataset.content_hash


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", ["+", " + ", "\t", ", ", ";"])
def test_names_with_spaces_are_parted_by_any_other_separator(tmp_path, separator, encoding):
    text = "\r\n\r\n".join(separator.join(pair) for pair in PAIRS)
    (tmp_path / "pairs.txt").write_bytes(text.encode(encoding))
    assert read_pair_list(tmp_path / "pairs.txt") == PAIRS


@pytest.mark.parametrize("pair", [("dark", "blue+cup"), ("dark blue", "cup")])
def test_the_records_decide_a_line_that_can_be_read_in_two_ways(tmp_path, pair):
    (tmp_path / "pairs.txt").write_text("dark blue+cup\n")
    assert read_pair_list(tmp_path / "pairs.txt", {pair}) == {pair}


@pytest.mark.parametrize("header", ["attr,obj", "Attribute,Object"])
def test_a_header_is_no_pair(tmp_path, header):
    (tmp_path / "pairs.txt").write_text(f"{header}\nold,hat\n")
    assert read_pair_list(tmp_path / "pairs.txt") == {("old", "hat")}


@pytest.mark.parametrize("text", ["", "\n,\n", "attr,obj\n"])
def test_a_list_without_pairs_is_refused(own_toy, tmp_path, text):
    (own_toy / PAIR_LISTS / "train_pairs.txt").write_text(text)
    with pytest.raises(DataError, match=r"train_pairs\.txt lists no pairs"):
        czsl_bench.run("clip", str(own_toy), backbone="tiny-clip", out=tmp_path / "results")


def test_a_line_of_three_words_is_refused_with_the_way_out(tmp_path):
    (tmp_path / "pairs.txt").write_text("old hat\ndark blue cup\n")
    with pytest.raises(DataError, match=r"Line 2 .* `attr\+obj`"):
        read_pair_list(tmp_path / "pairs.txt")


def test_a_vaw_shaped_dataset_runs_at_top_3(data, own_toy, tmp_path):
    records = load_records(own_toy / METADATA)
    write_layout(own_toy, [r | {"obj": r["obj"].replace("_", " ")} for r in records])
    assert "+traffic light\n" in (own_toy / PAIR_LISTS / "train_pairs.txt").read_text()
    own_toy.rename(tmp_path / "vaw-czsl")
    assert data("check", "vaw-czsl", "--data-root", tmp_path)[1]["images"] == COUNTS
    [record] = czsl_bench.run(
        "csp",
        "vaw-czsl",
        backbone="tiny-clip",
        data_root=tmp_path,
        out=tmp_path / "results",
        overrides={"train.epochs": 1},
    )
    assert record["config"]["eval"]["topk"] == 3


@pytest.mark.parametrize(
    ("method", "dataset", "lr", "epochs", "topk"),
    [
        ("ade", "clothing16k", 5e-6, 300, 1),
        ("ade", "vaw-czsl", 5e-5, 300, 3),
        ("caila", "vaw-czsl", 1e-5, 50, 3),
    ],
)
def test_the_other_benchmarks_have_their_releases_recipes(method, dataset, lr, epochs, topk):
    registry = Registry()
    entry, card = registry.get("methods", method), registry.get("datasets", dataset).spec
    config = resolve_recipe(registry, entry, method_class(entry).Config, card, {}).config
    assert (config.train.lr, config.train.epochs, config.eval.topk) == (lr, epochs, topk)


@pytest.mark.parametrize("command", ["check", "download"])
def test_a_benchmark_with_no_download_names_its_source(data, tmp_path, command):
    code, _, err = data(command, "clothing16k", "--data-root", tmp_path)
    assert code == 2 and "Its source: https://drive.google.com" in err


@pytest.mark.parametrize(
    ("lists", "metadata"), [("compositional-split", "metadata.t7"), ("mine", "metadata_mine.t7")]
)
def test_a_split_of_another_name_is_read(own_toy, toy_folder, lists, metadata):
    (own_toy / PAIR_LISTS).rename(own_toy / lists)
    (own_toy / METADATA).rename(own_toy / metadata)
    assert identity(own_toy) == identity(toy_folder)
    assert czsl_bench.check_dataset(own_toy)["warnings"] == []


def test_one_of_several_splits_is_chosen_by_its_file(data, own_toy):
    torch.save(load_records(own_toy / METADATA)[1:], own_toy / "metadata_b.t7")
    assert data("check", own_toy)[1]["images"] == COUNTS, "the standard name wins"
    (own_toy / METADATA).rename(own_toy / "metadata_a.t7")
    code, _, err = data("check", own_toy)
    assert code == 2 and "several splits: metadata_a.t7, metadata_b.t7. To choose" in err
    report = data("check", own_toy / "metadata_b.t7")[1]
    assert (report["name"], report["images"]["train"]) == ("toy", 26)


def test_missing_pair_lists_are_derived_from_the_records(data, own_toy, toy_folder):
    (own_toy / PAIR_LISTS / "val_pairs.txt").unlink()
    assert identity(own_toy) == identity(toy_folder)
    assert (
        "no val_pairs.txt, so those pairs are derived" in data("check", own_toy)[1]["warnings"][0]
    )
    shutil.rmtree(own_toy / PAIR_LISTS)
    assert identity(own_toy) == identity(toy_folder)


def test_pair_lists_beside_the_metadata_are_read(data, own_toy):
    for path in list((own_toy / PAIR_LISTS).iterdir()):
        path.rename(own_toy / path.name)
    with (own_toy / "test_pairs.txt").open("a") as file:
        file.write("wet cat\n")
    assert data("check", own_toy)[1]["pairs"]["test"] == {"seen": 9, "unseen": 4}
    shutil.copy(own_toy / METADATA, own_toy / "metadata_b.t7")
    assert "derived" in data("check", own_toy)[1]["warnings"][0], "whose lists they are is unknown"


@pytest.mark.parametrize(("recorded", "on_disk"), [("a_b", "a b"), ("a b", "a_b")])
def test_folders_may_have_spaces_for_underscores(own_toy, toy_folder, recorded, on_disk):
    records = load_records(own_toy / METADATA)
    write_layout(own_toy, [r | {"image": f"{recorded}/{r['image']}"} for r in records])
    shutil.move(own_toy / "images", own_toy / on_disk)
    (own_toy / "images").mkdir()
    shutil.move(own_toy / on_disk, own_toy / "images")
    dataset = read_dataset(own_toy)
    assert dataset.content_hash == read_dataset(toy_folder).content_hash
    assert dataset.test.images[0].startswith(recorded), "the split hash is that of other copies"


def test_a_dataset_with_no_image_is_an_error_even_if_official(data, own_toy, tmp_path):
    for path in (own_toy / "images").iterdir():
        path.unlink()
    own_toy.rename(tmp_path / "mit-states")
    code, _, err = data("check", "mit-states", "--data-root", tmp_path, "--allow-flaws")
    assert code == 2 and "No train image can be read" in err

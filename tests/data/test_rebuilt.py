"""The card of ut-zappos-rebuilt, and copies of a dataset that don't match their card."""

import shutil

from PIL import Image

import czsl_bench
from czsl_bench.api import DatasetSpec, hookimpl
from czsl_bench.data.layout import read_dataset
from czsl_bench.records import Record
from czsl_bench.registry import Registry
from czsl_bench.reporting.leaderboard import render
from czsl_bench.reporting.ranking import ranking_of


def registry_with(*specs):
    class Plugin:
        @hookimpl
        def czsl_datasets(self):
            return specs

    return Registry({"cards": Plugin()})


def test_a_rebuilt_split_under_the_official_name_is_named(toy_folder):
    registry = registry_with(
        DatasetSpec("toy", card={"counts": {"attrs": 4, "objs": 5}}),
        DatasetSpec("toy-rebuilt", card={"split_hash": read_dataset(toy_folder).split_hash}),
    )
    (warning,) = czsl_bench.check_dataset(toy_folder, registry=registry)["warnings"]
    assert "not the standard toy split, but toy-rebuilt" in warning


def test_a_known_copy_is_named_and_runs_but_ranks_apart(toy_folder, own_toy, tmp_path, caplog):
    original = read_dataset(toy_folder)
    for path in (own_toy / "images").iterdir():
        Image.open(path).save(path, "JPEG")
    card = {
        "counts": {"attrs": 4, "objs": 5},
        "split_hash": original.split_hash,
        "content_hash": original.content_hash,
        "known_copies": {read_dataset(own_toy).content_hash: "the photos as JPEG"},
    }
    registry = registry_with(DatasetSpec("toy", card=card))
    assert czsl_bench.check_dataset(toy_folder, registry=registry)["warnings"] == []
    (warning,) = czsl_bench.check_dataset(own_toy, registry=registry)["warnings"]
    assert warning.startswith("This copy of toy holds the photos as JPEG.")

    options = {"backbone": "tiny-clip", "worlds": "closed", "out": tmp_path, "registry": registry}
    first, copy = czsl_bench.run("clip", [toy_folder, own_toy], **options)
    assert warning in caplog.text
    assert (first["standard_split"], copy["standard_split"]) == (True, False)
    assert ranking_of(Record(**first), "closed") != ranking_of(Record(**copy), "closed")


def test_a_copy_with_other_counts_is_marked_and_gets_no_published_figure(toy_folder, tmp_path):
    folder = shutil.copytree(toy_folder, tmp_path / "ut-zappos-rebuilt")
    (record,) = czsl_bench.run("clip", folder, backbone="tiny-clip", out=tmp_path)
    assert record["standard_split"] is False
    record |= {"method": "compcos", "backbone": "timm:resnet18.tv_in1k"}
    record |= {"pretrained": True, "image_size": 224}
    assert "not the standard split" in render([record])
    assert "CompCos, reported" not in render([record])

    table = render([record | {"standard_split": True}])
    assert "CompCos, reported" in table
    assert "Departures from the paper: rebuilt split" in table


def test_another_spelling_of_a_benchmarks_name_is_checked_against_its_card(toy_folder, tmp_path):
    folder = shutil.copytree(toy_folder, tmp_path / "UT_Zappos")
    (warning,) = czsl_bench.check_dataset(folder)["warnings"]
    assert "not the standard ut-zappos split" in warning

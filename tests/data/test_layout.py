import os
import pickle
import shutil
import struct
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from shared_files import shared

from czsl_bench.data import demo, limits
from czsl_bench.data.check import check_dataset
from czsl_bench.data.layout import METADATA, PAIR_LISTS, read_dataset
from czsl_bench.data.locate import load_dataset
from czsl_bench.data.metadata import load_records, text
from czsl_bench.errors import DataError, ResourceError
from czsl_bench.runs.feasibility import load_source


def rewrite(folder, change, **options):
    torch.save(change(load_records(folder / METADATA)), folder / METADATA, **options)


def test_na_and_unlisted_records_are_skipped_and_set_decides_the_split(own_toy):
    def change(records):
        first = records[0]
        extra = [{"attr": "NA"}, {"set": "NA"}, {"obj": "unlisted"}, {"set": "test"}]
        return [*records, *({**first, "image": "x.png", **each} for each in extra)]

    rewrite(own_toy, change)
    dataset = read_dataset(own_toy)
    assert [len(split) for split in dataset.splits] == [27, 17, 22]
    assert dataset.flaws.skipped == 1, "NA marks a record that is meant to be skipped"


@pytest.mark.slow
@pytest.mark.parametrize("kind", [np.str_, np.bytes_, lambda s: np.array([s]), str.encode])
@pytest.mark.parametrize("zipped", [True, False])
def test_numpy_strings_and_the_old_container_load_alike(own_toy, kind, zipped):
    clean = read_dataset(own_toy).split_hash
    rewrite(
        own_toy,
        lambda records: [{key: kind(value) for key, value in r.items()} for r in records],
        _use_new_zipfile_serialization=zipped,
    )
    assert read_dataset(own_toy).split_hash == clean


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_any_pickle_protocol_loads_with_tensors_and_arrays_beside(own_toy, protocol, zipped):
    clean, more = read_dataset(own_toy).split_hash, {"box": torch.ones(4), "tags": np.arange(3)}
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    rewrite(own_toy, lambda records: [OrderedDict(r | more) for r in records], **options)
    assert read_dataset(own_toy).split_hash == clean


@pytest.mark.parametrize(("file", "limit"), [(METADATA, 256), (f"{PAIR_LISTS}/val_pairs.txt", 32)])
def test_an_oversize_file_is_refused_unread(own_toy, file, limit):
    os.truncate(own_toy / file, limit * 2**20 + 1)
    with pytest.raises(DataError, match=f"limit of {limit} MiB"):
        read_dataset(own_toy)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_python_2_file_loads(tmp_path, encoding):
    def string(raw):
        return b"U" + struct.pack("B", len(raw)) + raw

    dtype = (
        b"cnumpy\ndtype\n" + string(b"U4") + b"K\0K\1\x87R(K\3" + string(b"<") + b"NNNK\x10K\4K\0tb"
    )
    scalar = b"cnumpy.core.multiarray\nscalar\n" + dtype + string("café".encode("utf-32-le"))
    attr = string("usé".encode(encoding))
    record = b"}(" + string(b"attr") + attr + string(b"obj") + scalar + b"\x86Ru"
    head = (torch.serialization.MAGIC_NUMBER, torch.serialization.PROTOCOL_VERSION, {})
    pickles = [
        *(pickle.dumps(x, 2) for x in head),
        b"\x80\2]" + record + b"a.",
        pickle.dumps([], 2),
    ]
    (tmp_path / "old.t7").write_bytes(b"".join(pickles))
    [loaded] = load_records(tmp_path / "old.t7")
    assert {key: text(value) for key, value in loaded.items()} == {"attr": "usé", "obj": "café"}


def test_metadata_never_runs_code(own_toy):
    class Touches:
        def __reduce__(self):
            return Path.touch, (own_toy / "ran",)

    rewrite(own_toy, lambda records: [*records, np.array([Touches()])])
    with pytest.raises(DataError, match=METADATA):
        read_dataset(own_toy)
    assert not (own_toy / "ran").exists()


@pytest.mark.parametrize(
    "image", ["../x.png", "a\\..\\..\\x.png", "/x.png", "C:\\x.png", "a\0", ""]
)
def test_an_image_outside_its_folder_is_refused(own_toy, image):
    rewrite(own_toy, lambda records: [*records, {**records[0], "image": image}])
    with pytest.raises(DataError, match="not inside images/"):
        read_dataset(own_toy)


def test_a_huge_vocabulary_is_refused(own_toy):
    lines = "".join(f"a{i} car\n" for i in range(limits.MAX_NAMES + 1))
    (own_toy / PAIR_LISTS / "test_pairs.txt").write_text(lines)
    with pytest.raises(DataError, match="limit is 5,000"):
        read_dataset(own_toy)


def test_an_open_world_over_the_limit_is_refused_before_it_is_listed(own_toy):
    with (own_toy / PAIR_LISTS / "test_pairs.txt").open("a") as file:
        file.writelines(f"a{i} o{i}\n" for i in range(4995))
    dataset = read_dataset(own_toy)
    assert len(dataset.world_pairs("closed")) == 14 + 4995
    with pytest.raises(ResourceError, match=r"4,999 × 5,000 .*--worlds closed"):
        dataset.world_pairs("open")
    with pytest.raises(ResourceError, match="limit is 10,000,000"):
        load_source("backbone", dataset, backbone=None)


def test_the_whole_folder_is_taken_under_either_usual_name(toy_folder, tmp_path):
    (tmp_path / "ut-zappos").mkdir()
    shutil.copytree(toy_folder, tmp_path / "ut-zap50k")
    dataset, _ = load_dataset("ut-zappos", tmp_path)
    assert (dataset.name, dataset.folder.name) == ("ut-zappos", "ut-zap50k")
    with pytest.raises(DataError, match="data download cgqa"):
        load_dataset("cgqa", tmp_path)


@pytest.mark.slow
def test_the_demo_matches_its_card_and_draws_alike_each_time():
    report = check_dataset("demo")
    assert report["images"] == {"train": 200, "val": 80, "test": 120}
    assert report["errors"] == report["warnings"] == []
    first, second = (demo.draw("wavy", "kite", np.random.default_rng(3)) for _ in range(2))
    assert first.tobytes() == second.tobytes()


def test_set_cards_has_the_hashes_on_its_card():
    dataset, entry = load_dataset(shared("data/set-cards"))
    assert dataset.split_hash == entry.spec.card["split_hash"]
    assert dataset.content_hash == entry.spec.card["content_hash"]

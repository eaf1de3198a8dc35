"""Pixels are torchvision's own, from the cache or not, and on any device."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as T

from czsl_bench.backbones.image import Preprocessing
from czsl_bench.data import hashing
from czsl_bench.data.layout import Split
from czsl_bench.loading import images, shards
from czsl_bench.loading.cache_folder import cache_contents, photos_root
from czsl_bench.loading.device_augmentation import ON_DEVICE
from czsl_bench.loading.images import Photos
from czsl_bench.loading.transforms import ImageTransform
from czsl_bench.runtime.distributed import SINGLE_PROCESS

IMAGES = Preprocessing(64, (0.48, 0.46, 0.41), (0.27, 0.26, 0.28), crop_ratio=0.875)
ROWS = [*range(10), *range(10)]
BICUBIC = T.InterpolationMode.BICUBIC
FIT = [T.Resize(73, BICUBIC), T.CenterCrop(64)]
STOCK = {
    None: FIT,
    "perspective": [*FIT, T.RandomHorizontalFlip(), T.RandomPerspective(), T.RandomRotation(5)],
    "crop": [T.RandomResizedCrop(64, interpolation=BICUBIC), T.RandomHorizontalFlip()],
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CZSL_BENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(shards, "SHARD_IMAGES", 4)
    monkeypatch.setattr(images, "_PIECE", 3)
    rng = np.random.default_rng(0)
    for i in range(10):
        coarse = Image.fromarray(rng.integers(256, size=(9, 12, 3), dtype=np.uint8))
        coarse.resize((150 - 9 * i, 80 + 5 * i), Image.Resampling.BICUBIC).save(
            tmp_path / f"{i}.png"
        )
    return tmp_path


def photos(folder, augmentation="perspective", limit_gb=1.0, workers=0):
    none = torch.empty(0, 2)
    split = Split("train", folder, tuple(f"{i}.png" for i in range(10)), none, none)
    made = Photos(split, ImageTransform(IMAGES, augmentation), torch.device("cpu"), workers)
    if limit_gb:
        made.fill_cache(limit_gb, SINGLE_PROCESS)
    return made


def pixels(source):
    return torch.cat(list(source.batches([(ROWS[:10], 0), (ROWS[10:], 1)])))


def stock_pixels(folder, augmentation="perspective"):
    steps = T.Compose([*STOCK[augmentation], T.ToTensor(), T.Normalize(IMAGES.mean, IMAGES.std)])
    made, source = [], photos(folder, augmentation, limit_gb=0)
    for place, row in enumerate(ROWS):
        torch.manual_seed(source.image_seed(row, place // 10))
        made.append(steps(Image.open(folder / f"{row}.png")))
    return torch.stack(made)


@pytest.mark.parametrize("augmentation", STOCK)
def test_pixels_are_exactly_torchvisions_and_are_decoded_once(folder, augmentation, monkeypatch):
    expected = stock_pixels(folder, augmentation)
    assert torch.equal(pixels(photos(folder, augmentation, limit_gb=0)), expected)
    assert torch.equal(pixels(photos(folder, augmentation, workers=1)), expected)
    monkeypatch.setattr(images, "open_image", None)
    got = pixels(photos(folder, augmentation))
    assert torch.equal(got, expected)
    assert got.is_contiguous()


@pytest.mark.parametrize("augmentation", ON_DEVICE)
def test_a_device_augments_each_image_alike_up_to_rounding(folder, augmentation):
    source = photos(folder, augmentation)
    source.on_device = ON_DEVICE[augmentation](IMAGES)
    levels = (pixels(source) - stock_pixels(folder, augmentation)).abs() * 255 * 0.28
    assert levels.gt(1.5).flatten(1).float().mean(dim=1).max() < 0.005
    assert levels.mean() < 0.2


def test_a_changed_photo_is_decoded_again(folder):
    photos(folder)
    Image.new("RGB", (90, 70), "red").save(folder / "5.png")
    assert torch.equal(pixels(photos(folder)), stock_pixels(folder))


def test_a_damaged_cache_warns_and_gives_the_same_pixels(folder, caplog):
    photos(folder)
    for shard in photos_root().glob("*/*.st"):
        shard.write_bytes(shard.read_bytes()[:-99] + bytes(99))
    assert torch.equal(pixels(photos(folder)), stock_pixels(folder))
    assert "is damaged" in caplog.text


@pytest.mark.parametrize("fault", ["nearly full", "No space left", "Not a directory"])
def test_a_disk_that_takes_no_cache_warns_and_gives_the_same_pixels(
    folder, fault, monkeypatch, caplog
):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    if fault == "nearly full":
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    elif fault == "No space left":
        monkeypatch.setattr("czsl_bench.runtime.tensor_files.save_file", full)
    else:
        monkeypatch.setenv("CZSL_BENCH_CACHE", str(folder / "0.png" / "cache"))
    assert torch.equal(pixels(photos(folder)), stock_pixels(folder))
    assert caplog.text.count("decoded each time") == 1
    assert fault in caplog.text


def test_the_cache_stays_within_its_limit(folder, caplog):
    source = photos(folder, limit_gb=60_000 / 2**30)
    assert sorted(source.cached) == [0, 1, 2, 3]
    assert sum(entry.size_bytes for entry in cache_contents()) <= 60_000
    assert torch.equal(pixels(source), stock_pixels(folder))
    assert "image_cache_gb" in caplog.text


def test_a_large_photo_is_left_out_of_the_cache(folder, monkeypatch):
    monkeypatch.setattr(images, "MAX_CACHED_PIXELS", 11_000)
    source = photos(folder, "crop")
    assert sorted(source.cached) == [6, 7, 8, 9]
    assert torch.equal(pixels(source), stock_pixels(folder, "crop"))


def test_a_file_is_hashed_once_until_it_changes(folder, monkeypatch):
    paths, read, hash_file = sorted(folder.glob("*.png")), [], hashing.hash_file
    files = list(map(str, paths))
    monkeypatch.setattr(hashing, "_SETTLED_NS", 0)
    monkeypatch.setattr(hashing, "hash_file", lambda path: read.append(path) or hash_file(path))
    assert hashing.hash_files(files) == hashing.hash_files(files) == list(map(hash_file, paths))
    assert read == paths
    paths[3].write_bytes(b"other")
    assert hashing.hash_files(files) == list(map(hash_file, paths))
    assert read == [*paths, paths[3]]

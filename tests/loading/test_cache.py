import shutil
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

from czsl_bench.backbones.loading import load_backbone
from czsl_bench.cli import main
from czsl_bench.config import BackboneConfig
from czsl_bench.data.layout import read_dataset
from czsl_bench.errors import ResourceError
from czsl_bench.loading import shards
from czsl_bench.loading.cache_folder import cache_contents, features_root
from czsl_bench.loading.inputs import Inputs
from czsl_bench.runtime.hardware import Compute

REQUEST = [([25, 0, 9, 9], 1)]


@pytest.fixture(autouse=True)
def _empty_cache_of_small_shards(tmp_path, monkeypatch):
    monkeypatch.setenv("CZSL_BENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(shards, "SHARD_IMAGES", 10)


def features(folder, backbone, depth=3, request=REQUEST, **options):
    return next(Inputs(read_dataset(folder).train, backbone, depth, **options).batches(request))


@pytest.mark.parametrize("depth", [3, "pooled"])
def test_cached_features_are_the_plain_ones_and_are_computed_once(toy_folder, tiny, depth):
    backbone = load_backbone(tiny)
    plain = features(toy_folder, backbone, depth, cache=False)
    assert not cache_contents()
    torch.testing.assert_close(features(toy_folder, backbone, depth), plain)
    backbone.image.trunk = None  # a second run must not need it
    torch.testing.assert_close(features(toy_folder, backbone, depth), plain)


def test_all_that_changes_a_feature_changes_the_key(toy_folder):
    tuned = load_backbone("tiny-clip")
    next(tuned.image.blocks[0].parameters()).data[0] += 1
    variants = [
        (load_backbone("tiny-clip"), 3),
        (load_backbone("tiny-clip"), 4),
        (tuned, 3),
        (load_backbone(BackboneConfig("tiny-clip", image_size=16)), 3),
        (load_backbone(BackboneConfig("tiny-clip", crop_ratio=0.5)), 3),
        (load_backbone("tiny-clip", Compute(precision="bfloat16")), 3),
    ]
    for backbone, depth in variants:
        features(toy_folder, backbone, depth)
    assert len(cache_contents()) == len(variants)


def test_an_image_that_changes_gets_new_features(toy_folder, tmp_path):
    folder, backbone = shutil.copytree(toy_folder, tmp_path / "toy"), load_backbone("tiny-clip")
    before = features(folder, backbone)
    Image.new("RGB", (32, 32), "red").save(read_dataset(folder).train.paths[25])
    after = features(folder, backbone)
    assert not torch.allclose(after[0], before[0])
    torch.testing.assert_close(after, features(folder, backbone, cache=False))


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:-999] + bytes(999)]
)
def test_a_damaged_entry_is_rebuilt(toy_folder, damage):
    backbone, everything = load_backbone("tiny-clip"), [(list(range(27)), 0)]
    before = features(toy_folder, backbone, request=everything)
    for shard in features_root().glob("*/*.st"):
        shard.write_bytes(damage(shard.read_bytes()))
    assert torch.equal(features(toy_folder, backbone, request=everything), before)


def test_a_full_disk_is_noticed_before_filling(toy_folder, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(ResourceError, match="cache=false"):
        features(toy_folder, load_backbone("tiny-clip"))
    assert not list(features_root().glob("*/*.st"))


@pytest.mark.parametrize("augmentation", ["perspective", "crop"])
def test_augmentation_bypasses_the_feature_cache_and_follows_its_seed_alone(
    toy_folder, augmentation
):
    backbone = load_backbone("tiny-clip")
    alone, in_worker = (
        features(toy_folder, backbone, augmentation=augmentation, workers=n) for n in (0, 1)
    )
    assert not features_root().exists()
    assert torch.equal(alone, in_worker)
    assert not torch.allclose(alone[2], alone[3])  # the same image, twice


def test_the_command_shows_and_clears_features_and_nothing_else(toy_folder, capsys):
    features(toy_folder, load_backbone("tiny-clip"))
    (download := features_root().parent / "glove.txt").write_text("kept")
    assert main(["cache"]) == 0
    assert "tiny-clip" in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0
    assert not cache_contents()
    assert download.exists()

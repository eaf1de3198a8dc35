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
from czsl_bench.loading import feature_cache, shards, trunk
from czsl_bench.loading.cache_folder import (
    augmented_root,
    cache_contents,
    features_root,
    used_bytes,
)
from czsl_bench.loading.feature_cache import FeatureCache, tower_key
from czsl_bench.loading.inputs import Inputs
from czsl_bench.loading.packed_weights import packed_weights
from czsl_bench.runtime.files import hash_json
from czsl_bench.runtime.hardware import Compute, has_native_bfloat16
from czsl_bench.runtime.tensor_files import save_tensors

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
def test_an_images_augmentation_follows_from_the_image_and_the_seed(toy_folder, augmentation):
    backbone = load_backbone("tiny-clip")
    alone, in_worker = (
        features(toy_folder, backbone, augmentation=augmentation, workers=n) for n in (0, 1)
    )
    assert not features_root().exists()
    assert torch.equal(alone, in_worker)
    assert torch.equal(alone[2], alone[3])  # the same image, twice
    request = [([9], 2)]
    assert not torch.allclose(
        features(toy_folder, backbone, request=request, augmentation=augmentation)[0], alone[2]
    )


def test_the_command_shows_and_clears_features_and_nothing_else(toy_folder, capsys):
    features(toy_folder, load_backbone("tiny-clip"))
    (download := features_root().parent / "glove.txt").write_text("kept")
    assert main(["cache"]) == 0
    assert "tiny-clip" in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0
    assert not cache_contents()
    assert download.exists()


def count_images(backbone, block=0):
    """Return a list that gets the size of each batch that passes one block."""
    sizes = []
    backbone.image.blocks[block].register_forward_hook(lambda _, __, out: sizes.append(len(out)))
    return sizes


def test_an_image_is_found_whatever_split_or_order_it_was_cached_in(toy_folder):
    backbone, train = load_backbone("tiny-clip"), read_dataset(toy_folder).train
    sizes = count_images(backbone)
    Inputs(train.select([20, 3, 11]), backbone, 3)
    assert sum(sizes) == 3
    cached = features(toy_folder, backbone)
    assert sum(sizes) == len(train)
    torch.testing.assert_close(cached, features(toy_folder, backbone, cache=False))


def test_a_pass_that_is_stopped_keeps_what_it_had_a_minute_ago(toy_folder, monkeypatch):
    monkeypatch.setattr(feature_cache, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(trunk, "_MOST_IMAGES", 2)
    backbone = load_backbone("tiny-clip")
    sizes = count_images(backbone)

    def stop(*arguments):
        if len(sizes) == 3:
            raise KeyboardInterrupt

    hook = backbone.image.blocks[1].register_forward_hook(stop)
    with pytest.raises(KeyboardInterrupt):
        features(toy_folder, backbone)
    hook.remove()
    sizes.clear()
    features(toy_folder, backbone)
    assert sum(sizes) == 27 - 4


def test_shards_that_list_no_images_are_read_only_as_the_split_that_named_them(toy_folder):
    backbone, train = load_backbone("tiny-clip"), read_dataset(toy_folder).train
    plain = features(toy_folder, backbone, cache=False)
    everything = features(toy_folder, backbone, request=[(range(27), 0)], cache=False)
    folder = FeatureCache.plain(tower_key(trunk.Trunk(backbone), 0), 3).folder
    for i in range(0, 27, 10):
        name = hash_json(train.content_hashes[i : i + 10], 32)
        save_tensors(folder / f"{name}.st", {"features": everything[i : i + 10]})
    sizes = count_images(backbone)
    torch.testing.assert_close(features(toy_folder, backbone), plain)
    assert not sizes
    backwards = Inputs(train.select(range(26, -1, -1)), backbone, 3)
    torch.testing.assert_close(next(backwards.batches([(range(27), 0)])), everything.flip(0))


def test_one_pass_gives_each_depth_what_its_own_pass_would(toy_folder, tiny):
    run = trunk.Trunk(load_backbone(tiny, Compute(precision="bfloat16")))
    pixels, depths = torch.randn(3, 3, *[run.tower.preprocessing.size] * 2), ["pooled", 5, 2]
    together = run(pixels, depths)
    assert all(torch.equal(together[depth], run(pixels, [depth])[depth]) for depth in depths)


@pytest.mark.skipif(not has_native_bfloat16(), reason="needs a CPU with bfloat16 instructions")
def test_packed_weights_give_the_features_of_plain_ones(tiny):
    run = trunk.Trunk(load_backbone(tiny, Compute(precision="bfloat16")))
    batches = torch.randn(2, 8, 3, *[run.tower.preprocessing.size] * 2)
    plain = [run(pixels, [3, "pooled"]) for pixels in batches]
    with packed_weights(run.backbone.compute) as mode:
        packed = [run(pixels, [3, "pooled"]) for pixels in batches]
    assert len(mode.packed) >= 4 * len(run.tower.blocks)
    torch.testing.assert_close(packed, plain, rtol=0, atol=0)


@pytest.mark.parametrize("weight", [torch.ones(8), torch.ones(4, 8, dtype=torch.float64)])
def test_a_weight_that_cannot_be_packed_is_used_as_it_is(weight):
    compute, x = Compute(precision="bfloat16"), torch.rand(3, 8, dtype=weight.dtype)
    arguments = x, torch.nn.Parameter(weight, requires_grad=False), None
    with compute.autocast():
        plain = torch.nn.functional.linear(*arguments)
        with packed_weights(compute):
            torch.testing.assert_close(torch.nn.functional.linear(*arguments), plain)


@pytest.mark.parametrize(("epochs", "draws_kept"), [(1, 1), (2, 0)])
def test_augmented_features_keep_to_their_budget(toy_folder, epochs, draws_kept, caplog):
    backbone = load_backbone("tiny-clip")
    one_epoch = 27 * trunk.Trunk(backbone).bytes_per_view(3)
    requests = [(range(27), 0), (range(27), 1)]
    train, budget = read_dataset(toy_folder).train, 1.5 * one_epoch
    inputs = Inputs(
        train, backbone, 3, augmentation="crop", augmented_cache_gb=budget / 2**30, epochs=epochs
    )
    plain = Inputs(train, backbone, 3, augmentation="crop", cache=False)
    torch.testing.assert_close(list(inputs.batches(requests)), list(plain.batches(requests)))
    assert len(list(augmented_root().glob("*/*/"))) == draws_kept
    assert used_bytes(augmented_root()) <= budget
    assert ("augmented_cache_gb" in caplog.text) == bool(draws_kept)

import pytest
import timm
import torch

from czsl_bench.backbones.loading import load_backbone
from czsl_bench.backbones.vision_only import WholeImageTower
from czsl_bench.config import BackboneConfig
from czsl_bench.errors import ConfigError, WeightsError


def untrained(model, size=None):
    return load_backbone(BackboneConfig(f"timm:{model}", size, random_weights=True))


@pytest.mark.parametrize(
    ("model", "size", "blocks", "prefix", "grid", "width", "feature_width"),
    [
        ("test_vit", 64, 6, 1, 4, 64, 64),
        ("test_resnet", 96, 0, 0, 3, 96, 96),
        ("mobilenetv3_small_050", 64, 0, 0, 2, 288, 1024),  # its head widens the feature
        ("test_mambaout", 64, 0, 0, 2, 64, 256),  # channels last
        ("deit_tiny_distilled_patch16_224", 32, 0, 2, 2, 192, 192),  # built for one size
    ],
)
def test_a_tower_is_the_model_at_the_chosen_size(
    model, size, blocks, prefix, grid, width, feature_width
):
    backbone = untrained(model, size)
    tower, pixels = backbone.image, torch.randn(3, 3, size, size)
    assert (len(tower.blocks), tower.prefix_tokens, tower.grid) == (blocks, prefix, grid)
    assert (tower.width, tower.feature_width) == (width, feature_width)
    assert tower.preprocessing.size == size and not backbone.pretrained
    tokens = tower.trunk(pixels, blocks)
    assert tokens.shape == (3, tower.num_tokens, width)
    assert tower.summary_and_patches(tokens).shape == (3, 1 + grid**2, width)
    torch.testing.assert_close(tower.pool(tokens), tower.inner(pixels))


def test_a_resnets_tokens_are_its_cells_after_its_pooled_feature():
    tower, pixels = untrained("test_resnet", 96).image, torch.randn(2, 3, 96, 96)
    tokens = tower.summary_and_patches(tower.trunk(pixels, 0))
    torch.testing.assert_close(tokens[:, 0], tower.inner(pixels))
    torch.testing.assert_close(tokens[:, 1 + 5], tower.inner.forward_features(pixels)[:, :, 1, 2])


def test_preprocessing_is_the_models_own():
    images = untrained("resnet10t.c3_in1k").image.preprocessing
    assert (images.size, images.interpolation) == (176, "bicubic")
    assert (images.mean, images.std) == ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    assert untrained("test_vit").image.preprocessing.mean == (0.5, 0.5, 0.5)


def test_random_weights_are_always_the_same():
    first, second = (untrained("test_resnet", 32).image for _ in range(2))
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)
    assert first.fingerprint() == second.fingerprint()


def test_a_method_that_needs_text_is_refused():
    with pytest.raises(ConfigError, match="no text tower"):
        _ = untrained("test_resnet", 32).text


@pytest.mark.parametrize(
    ("model", "size", "message"),
    [
        ("resnnet18", None, "Did you mean 'resnet18'"),
        ("", None, "Write timm:MODEL"),
        ("test_vit", 70, "a multiple of 16"),
        ("convnext_atto", 8, "at 8 pixels"),
    ],
)
def test_mistakes_are_named(model, size, message):
    with pytest.raises(ConfigError, match=message):
        untrained(model, size)


def test_a_tower_that_differs_from_its_model_is_refused(monkeypatch):
    monkeypatch.setattr(WholeImageTower, "pool", lambda self, x: x.amax(dim=1))
    with pytest.raises(ConfigError, match="its own pooled feature"):
        untrained("test_resnet", 64)


def test_missing_weights_are_an_error(monkeypatch):
    def offline(*args, **kwargs):
        raise OSError("no connection")

    monkeypatch.setattr(timm.models._builder, "load_pretrained", offline)
    with pytest.raises(WeightsError, match="no connection"):
        load_backbone("timm:test_resnet")


@pytest.mark.slow
@pytest.mark.pretrained
def test_the_pretrained_resnet_is_timms():
    try:
        backbone = load_backbone(BackboneConfig("timm:resnet18.a1_in1k", 64))
    except WeightsError as error:
        pytest.skip(str(error))
    stock, pixels = timm.create_model("resnet18.a1_in1k", True).eval(), torch.randn(2, 3, 64, 64)
    assert backbone.pretrained
    torch.testing.assert_close(stock.fc(backbone.image(pixels)), stock(pixels))

"""Weights run with the activation and preprocessing of their training, or not at all."""

import json

import open_clip
import pytest
import timm
import torch
from safetensors.torch import save_file

from czsl_bench.backbones import openai_weights
from czsl_bench.backbones.loading import load_backbone
from czsl_bench.errors import ConfigError

HALVES = {"mean": [0.5] * 3, "std": [0.5] * 3}


@pytest.fixture
def openais(model, as_openais):
    as_openais(model.get_parameter(openai_weights.OPEN_CLIP_LAYER))
    return model


def saved(model, folder, config=None):
    torch.save(model.state_dict(), folder / "weights.pt")
    if config:
        (folder / "open_clip_config.json").write_text(json.dumps(config))
    return folder / "weights.pt"


def activation(backbone):
    return type(backbone.image.blocks[0].activation).__name__


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_openais_weights_in_a_bare_file_run_with_quick_gelu_only(openais, dtype, tmp_path):
    path = saved(openais.to(dtype), tmp_path)
    with pytest.raises(ConfigError, match=f"Use --backbone open_clip:small-quickgelu:{path}.$"):
        load_backbone(f"open_clip:small:{path}")
    assert activation(load_backbone(str(path))) == "QuickGELU"


def test_no_config_lets_openais_weights_run_without_quick_gelu(openais, tmp_path):
    path = saved(openais, tmp_path, {"model_cfg": open_clip.get_model_config("small")})
    for name in (tmp_path, path, f"open_clip:small:{path}"):
        with pytest.raises(ConfigError, match="quietly worse without QuickGELU"):
            load_backbone(str(name))


def test_weights_tuned_from_openais_take_plain_gelu_only_if_a_config_says_so(openais, tmp_path):
    layer = openais.get_parameter(openai_weights.OPEN_CLIP_LAYER)
    layer.data += 0.002 * torch.randn_like(layer)
    path = saved(openais, tmp_path)
    for config in (None, {"preprocess_cfg": HALVES}):
        with pytest.raises(ConfigError, match="If you tuned them with plain GELU"):
            load_backbone(f"open_clip:small:{saved(openais, tmp_path, config)}")
    saved(openais, tmp_path, {"model_cfg": {"quick_gelu": False}})
    assert activation(load_backbone(f"open_clip:small:{path}")) == "GELU"


def test_other_weights_run_as_the_named_model(model, tmp_path):
    assert activation(load_backbone(f"open_clip:small:{saved(model, tmp_path)}")) == "GELU"


@pytest.mark.parametrize(
    ("named", "stated"), [("small", "small-quickgelu"), ("small-quickgelu", "small")]
)
def test_a_name_that_contradicts_the_config_is_refused(model, named, stated, tmp_path):
    path = saved(model, tmp_path, {"model_cfg": open_clip.get_model_config(stated)})
    with pytest.raises(ConfigError, match=f"Use --backbone {path}"):
        load_backbone(f"open_clip:{named}:{path}")


@pytest.mark.parametrize("form", ["open_clip:small:", ""])
def test_a_config_beside_a_file_decides_its_preprocessing(model, form, tmp_path):
    images = HALVES | {"interpolation": "bilinear", "resize_mode": "squash"}
    config = {"model_cfg": open_clip.get_model_config("small"), "preprocess_cfg": images}
    found = load_backbone(f"{form}{saved(model, tmp_path, config)}").image.preprocessing
    assert (found.mean, found.std) == ((0.5,) * 3, (0.5,) * 3)
    assert (found.interpolation, found.squash) == ("bilinear", True)


def test_the_config_of_another_model_in_the_folder_decides_nothing(model, tmp_path):
    config = {"model_cfg": open_clip.get_model_config("less"), "preprocess_cfg": HALVES}
    backbone = load_backbone(f"open_clip:small:{saved(model, tmp_path, config)}")
    assert backbone.image.preprocessing.mean == open_clip.OPENAI_DATASET_MEAN


def test_preprocessing_that_the_name_leaves_open_needs_a_config(model, tmp_path, monkeypatch):
    tags = open_clip.pretrained._PRETRAINED
    monkeypatch.setitem(tags, "small", tags["ViT-L-14"])  # LAION-2B's has its own normalisation
    with pytest.raises(ConfigError, match="differ in their images' mean"):
        load_backbone(f"open_clip:small:{saved(model, tmp_path)}")
    path = saved(model, tmp_path, {"preprocess_cfg": HALVES})
    assert load_backbone(f"open_clip:small:{path}").image.preprocessing.mean == (0.5,) * 3


@pytest.mark.parametrize("tag", ["openai", "metaclip_400m", None])
def test_timm_runs_such_weights_with_quick_gelu_only(tag, as_openais, tmp_path):
    sizes = {"embed_dim": 24, "depth": 6, "num_heads": 2, "img_size": 64}
    right = timm.create_model("vit_base_patch32_clip_quickgelu_224", num_classes=0, **sizes).eval()
    if tag is None:
        as_openais(right.get_parameter(openai_weights.TIMM_LAYER))
    save_file(right.state_dict(), tmp_path / "model.safetensors")

    def load_as(architecture):
        images = {"tag": tag, "input_size": [3, 64, 64]}
        config = {"architecture": architecture, "model_args": sizes, "pretrained_cfg": images}
        (tmp_path / "config.json").write_text(json.dumps(config))
        return load_backbone(f"timm:local-dir:{tmp_path}")

    with pytest.raises(ConfigError, match=f"timm:vit_base_patch32_clip_quickgelu_224.{tag or ''}"):
        load_as("vit_base_patch32_clip_224")
    pixels = torch.randn(2, 3, 64, 64)
    found = load_as("vit_base_patch32_clip_quickgelu_224").image(pixels)
    torch.testing.assert_close(found, right(pixels))

"""CLIP and SigLIP in the forms that people hold them."""

import argparse
import collections
import json
from pathlib import Path

import huggingface_hub
import numpy as np
import open_clip
import pytest
import tokenizers
import torch
from omegaconf import OmegaConf
from PIL import Image
from safetensors.torch import save_file
from torchvision.transforms.functional import pil_to_tensor

import czsl_bench
from czsl_bench.backbones.loading import load_backbone
from czsl_bench.config import BackboneConfig
from czsl_bench.errors import BenchError, WeightsError
from czsl_bench.loading.transforms import ImageTransform

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 4723189\n"
SIZES = {"intermediate_size": 53, "num_hidden_layers": 2, "num_attention_heads": 2}
IMAGE = SIZES | {"hidden_size": 24, "image_size": 32, "patch_size": 8}
TEXT = SIZES | {"hidden_size": 16, "max_position_embeddings": 12}


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


def randomised(model):
    """transformers starts biases at zero and norms at one, which would hide a swap."""
    torch.manual_seed(0)
    for param in model.parameters():
        param.data += 0.1 * torch.randn_like(param)
    return model.eval()


def transformers_clip(transformers, activation="quick_gelu"):
    towers = {"text_config": TEXT, "vision_config": IMAGE}
    towers = {name: sizes | {"hidden_act": activation} for name, sizes in towers.items()}
    return randomised(transformers.CLIPModel(transformers.CLIPConfig(**towers, projection_dim=20)))


def assert_like_transformers(backbone, reference, ids):
    pixels = torch.randn(2, 3, 32, 32)
    expected = reference(input_ids=ids, pixel_values=pixels)
    unit, text = torch.nn.functional.normalize, backbone.text
    torch.testing.assert_close(unit(backbone.image(pixels)), expected.image_embeds)
    torch.testing.assert_close(unit(text(text.pieces(["wet cat"]))), expected.text_embeds)
    assert backbone.logit_scale == pytest.approx(reference.logit_scale.exp().item())
    assert backbone.pretrained


def assert_like_open_clip(backbone, model):
    pixels, text = torch.randn(2, 3, 32, 32), backbone.text
    torch.testing.assert_close(backbone.image(pixels), model.encode_image(pixels))
    expected = model.encode_text(open_clip.tokenize(["wet cat"], 24))
    torch.testing.assert_close(text(text.pieces(["wet cat"])), expected)


def refusal(name):
    with pytest.raises(BenchError) as caught:
        load_backbone(str(name))
    assert "connection" not in str(caught.value) and "weights_only" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("activation", "shard_size"), [("quick_gelu", "1GB"), ("gelu", "20KB"), ("gelu_new", "1GB")]
)
def test_a_clip_that_transformers_saved(transformers, activation, shard_size, tmp_path):
    reference = transformers_clip(transformers, activation)
    reference.save_pretrained(tmp_path, max_shard_size=shard_size)
    backbone = load_backbone(str(tmp_path))
    assert_like_transformers(backbone, reference, open_clip.tokenize(["wet cat"], 12))
    assert backbone.image.preprocessing.mean == open_clip.OPENAI_DATASET_MEAN


def test_a_siglip_that_transformers_saved(transformers, tmp_path):
    text = TEXT | {"vocab_size": 9, "projection_size": 24, "bos_token_id": 1, "eos_token_id": 1}
    config = transformers.SiglipConfig(text_config=text, vision_config=IMAGE)
    reference = randomised(transformers.SiglipModel(config))
    reference.save_pretrained(tmp_path)
    assert "has no tokenizer.json" in refusal(tmp_path)

    words = ["<pad>", "</s>", "<unk>", "wet", "cat"]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    framing = tokenizers.processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    tokenizer.post_processor = framing
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    backbone = load_backbone(str(tmp_path))
    assert_like_transformers(backbone, reference, torch.tensor([[3, 4] + [1] * 10]))
    assert backbone.image.preprocessing.squash and backbone.image.preprocessing.mean == (0.5,) * 3


@pytest.mark.parametrize(
    ("size", "ratio"),
    [({"shortest_edge": 32}, 1), ({"height": 32, "width": 32}, 1), ({"shortest_edge": 40}, 0.8)],
)
def test_a_saved_image_processor_decides_the_pixels(transformers, size, ratio, tmp_path):
    transformers_clip(transformers).save_pretrained(tmp_path)
    processor = transformers.CLIPImageProcessor(
        size=size, crop_size=32, resample=2, image_mean=[0.1, 0.2, 0.3], image_std=[0.9, 0.8, 0.7]
    )
    processor.save_pretrained(tmp_path)
    if ratio != 1:
        assert f"backbone.crop_ratio={ratio}" in refusal(tmp_path)
    backbone = load_backbone(BackboneConfig(str(tmp_path), crop_ratio=ratio))
    transform = ImageTransform(backbone.image.preprocessing)
    photo = Image.effect_mandelbrot((160, 80), (-2, -1, 1, 1), 50).convert("RGB")
    pixels = transform.normalise(pil_to_tensor(transform.fixed_steps(photo)))[None]
    expected = processor(photo, return_tensors="pt").pixel_values
    torch.testing.assert_close(pixels, expected, atol=0.012, rtol=0)  # two grey levels


@pytest.fixture
def narrow(monkeypatch):
    """Makes the model of `transformers_clip` known to open_clip, as "narrow"."""
    blocks = {"layers": 2, "heads": 2, "mlp_ratio": 53.5 / 16}
    vision = {"image_size": 32, "patch_size": 8, "width": 24, "head_width": 12}
    settings = {
        "embed_dim": 20,
        "quick_gelu": True,
        "vision_cfg": vision | {"layers": 2, "mlp_ratio": 53.5 / 24},
        "text_cfg": blocks | {"width": 16, "context_length": 12},
    }
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "narrow", settings)


def test_a_file_of_transformers_loads_under_open_clips_name(transformers, narrow, tmp_path):
    reference = transformers_clip(transformers)
    stale = {"text_model.embeddings.position_ids": torch.arange(12)[None]}  # of older releases
    torch.save(reference.state_dict() | stale, tmp_path / "pytorch_model.bin")
    backbone = load_backbone(f"open_clip:narrow:{tmp_path / 'pytorch_model.bin'}")
    assert_like_transformers(backbone, reference, open_clip.tokenize(["wet cat"], 12))


@pytest.mark.parametrize("form", ["{}", "open_clip:narrow:{}/model.safetensors"])
def test_a_model_saved_without_its_processor_is_refused_where_that_matters(
    transformers, narrow, form, tmp_path, monkeypatch
):
    tags = open_clip.pretrained._PRETRAINED
    published = {tag: each | {"quick_gelu": True} for tag, each in tags["ViT-L-14"].items()}
    monkeypatch.setitem(tags, "narrow", published)  # LAION-2B's has its own normalisation
    transformers_clip(transformers).save_pretrained(tmp_path)
    assert "preprocessor_config.json" in refusal(form.format(tmp_path))
    transformers.CLIPImageProcessor(image_mean=[0.5] * 3).save_pretrained(tmp_path)
    assert load_backbone(form.format(tmp_path)).image.preprocessing.mean == (0.5,) * 3


def prefixed(prefix, weights):
    return {prefix + name: tensor for name, tensor in weights.items()}


CHECKPOINTS = {
    "bare": lambda weights: weights,
    "open_clip": lambda weights: {
        "epoch": 1,
        "state_dict": prefixed("module.", weights),
        "optimizer": {"state": {0: {"exp_avg": torch.ones(2)}}, "lr": np.float64(1e-6)},
    },
    "compiled": lambda weights: {"state_dict": prefixed("_orig_mod.", weights)},
    "compiled tower": lambda weights: {
        name.replace("visual.", "visual._orig_mod."): tensor for name, tensor in weights.items()
    },
    "tutorial": lambda weights: {"model_state_dict": weights, "loss": torch.tensor(0.5)},
    "lightning": lambda weights: {
        "state_dict": prefixed("model.clip.", weights),
        "hyper_parameters": OmegaConf.create({"lr": 0.1, "betas": [0.9, 0.99]}),
        "args": argparse.Namespace(seeds=np.arange(3)),
        "loops": collections.defaultdict(int, steps=3, epochs=1),
    },
    "own key": lambda weights: {"clip": weights, "optimizer": {"step": torch.tensor(1)}},
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_a_training_checkpoint(model, kind, tmp_path):
    torch.save(CHECKPOINTS[kind](model.state_dict()), tmp_path / "last.ckpt")
    assert_like_open_clip(load_backbone(f"open_clip:small-quickgelu:{tmp_path}/last.ckpt"), model)


def test_a_class_that_another_library_allows_changes_nothing(model, tmp_path):
    torch.save(CHECKPOINTS["lightning"](model.state_dict()), tmp_path / "last.ckpt")
    with torch.serialization.safe_globals([collections.defaultdict]):
        backbone = load_backbone(f"open_clip:small-quickgelu:{tmp_path}/last.ckpt")
        assert collections.defaultdict in torch.serialization.get_safe_globals()
    assert_like_open_clip(backbone, model)


def test_a_wrappers_tensor_never_replaces_the_models_of_the_same_name(model, tmp_path):
    weights = prefixed("clip.", model.state_dict()) | {"logit_scale": torch.tensor(0.0)}
    torch.save({"state_dict": weights}, tmp_path / "last.ckpt")
    assert "logit_scale is left over" in refusal(f"open_clip:small:{tmp_path}/last.ckpt")


@pytest.mark.parametrize(("name", "save"), [("a.pt", torch.save), ("a.safetensors", save_file)])
def test_a_file_that_is_written_again_does_not_change_the_loaded_model(model, name, save, tmp_path):
    save(model.state_dict(), path := tmp_path / name)
    backbone = load_backbone(f"open_clip:small-quickgelu:{path}")
    (tmp_path / "next").mkdir()
    save({key: 2 * x for key, x in model.state_dict().items()}, tmp_path / "next" / name)
    path.write_bytes((tmp_path / "next" / name).read_bytes())  # in place, as torch.save writes
    assert_like_open_clip(backbone, model)


def save_as_open_clip(model, folder):
    config = {"model_cfg": open_clip.get_model_config("small-quickgelu")}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")


@pytest.mark.parametrize("form", ["{}", "open_clip:local-dir:{}", "{}/open_clip_model.safetensors"])
def test_a_folder_of_open_clip(model, form, tmp_path):
    save_as_open_clip(model, tmp_path)
    assert_like_open_clip(load_backbone(form.format(tmp_path)), model)


@pytest.fixture(params=["hub", "mirror"])
def hub(request, tmp_path, monkeypatch):
    """A folder that stands in for the hub, or for a mirror that gives no reason with a 404."""
    not_found = OSError()
    not_found.response = argparse.Namespace(status_code=404)

    def download(repo_id, filename, **_):
        if not (tmp_path / repo_id).is_dir():
            raise huggingface_hub.errors.LocalEntryNotFoundError("no answer")
        if not (tmp_path / repo_id / filename).exists():
            if request.param == "mirror":
                raise huggingface_hub.errors.LocalEntryNotFoundError(filename) from not_found
            raise huggingface_hub.errors.EntryNotFoundError(filename)
        return str(tmp_path / repo_id / filename)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(open_clip.pretrained, "hf_hub_download", download)
    return tmp_path


def test_a_repository_of_either_layout(model, transformers, hub):
    save_as_open_clip(model, hub / "lab/first")
    assert_like_open_clip(load_backbone("hf-hub:lab/first"), model)
    assert_like_open_clip(load_backbone("open_clip:hf-hub:lab/first"), model)
    reference = transformers_clip(transformers)
    reference.save_pretrained(hub / "lab/second")
    ids = open_clip.tokenize(["wet cat"], 12)
    assert_like_transformers(load_backbone("hf-hub:lab/second"), reference, ids)
    with pytest.raises(WeightsError, match=r"(?s)no answer.*connection"):
        load_backbone("hf-hub:lab/third")
    assert "write hf-hub:lab/first" in refusal("lab/first")


def test_a_file_that_does_not_say_its_model_is_shown_the_forms_that_fit(model, tmp_path):
    torch.save(model.state_dict(), path := tmp_path / "mine.pt")
    forms = f"--backbone open_clip:small:{path} or --backbone open_clip:small-quickgelu:{path}."
    assert forms in refusal(path)
    message = refusal(f"open_clip:ViT-B-16-quickgelu:{path}")
    assert "positional_embedding has shape [24, 32], not [77, 512]" in message and forms in message


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("ln_final.bias"), "ln_final.bias is missing"),
        (lambda weights: weights.update(head=torch.ones(1)), "head is left over"),
        (
            lambda weights: weights.update({"visual.positional_embedding": torch.ones(26, 48)}),
            "visual.positional_embedding has shape [26, 48], not [17, 48]",
        ),
    ],
)
def test_a_checkpoint_is_never_half_loaded(model, change, message, tmp_path):
    change(weights := model.state_dict())
    torch.save(weights, tmp_path / "mine.pt")
    assert message in refusal(f"open_clip:small:{tmp_path / 'mine.pt'}")


@pytest.mark.parametrize("name", ["weights.bin", "weights.safetensors"])
@pytest.mark.parametrize(
    ("content", "message"),
    [(POINTER, "git lfs pull"), ("", "can't be read"), ("<html>404</html>", "can't be read")],
)
def test_a_file_that_holds_no_weights(model, name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    assert message in refusal(f"open_clip:small:{tmp_path / name}")


def test_other_mistakes_are_named(model, tmp_path):
    assert "is no file, and no tag" in refusal(f"open_clip:small:{tmp_path / 'absent.pt'}")
    assert "no such file or folder" in refusal(tmp_path / "absent.pt")
    assert "has no weights" in refusal(tmp_path)
    assert "timm can't load" in refusal(f"timm:local-dir:{tmp_path}")
    torch.save(model, tmp_path / "whole.pt")
    assert "model.state_dict()" in refusal(tmp_path / "whole.pt")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "whole.pt").read_bytes()[:9000])
    assert "cut short" in refusal(tmp_path / "cut.pt")
    assert "has 2 checkpoints" in refusal(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    assert "holds a bert model" in refusal(tmp_path)
    (tmp_path / "config.json").write_text("{")
    assert "is no JSON object" in refusal(tmp_path)


def test_a_function_that_a_checkpoint_names_is_not_called(model, tmp_path, capsys):
    class Prints:
        def __reduce__(self):
            return print, ("called",)

    torch.save({"state_dict": model.state_dict(), "extra": Prints()}, tmp_path / "odd.pt")
    assert_like_open_clip(load_backbone(f"open_clip:small-quickgelu:{tmp_path / 'odd.pt'}"), model)
    assert "called" not in capsys.readouterr().out


def test_a_run_is_known_by_its_weights_and_their_config(model, toy_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_as_open_clip(model, tmp_path / "mine")
    (tmp_path / "blob").write_bytes((file := Path("mine/open_clip_model.safetensors")).read_bytes())
    file.unlink()
    file.symlink_to(tmp_path / "blob")  # as in Hugging Face's cache

    def run(backbone):
        options = {"backbone": backbone, "worlds": "closed", "overrides": ["workers=0"]}
        return czsl_bench.run("clip", toy_folder, **options)[0]

    first = [run("mine"), run(str(file))]
    assert first[0]["worlds"] == first[1]["worlds"]
    assert czsl_bench.load(first[1]["run_dir"]).attrs
    config = json.loads(Path("mine/open_clip_config.json").read_text())
    config["preprocess_cfg"] = {"mean": [0.0] * 3}
    Path("mine/open_clip_config.json").write_text(json.dumps(config))
    for record, backbone in zip(first, ("mine", str(file)), strict=True):
        with pytest.raises(BenchError, match=r"(beside|backbone\.name=)"):
            czsl_bench.load(record["run_dir"])
        assert run(backbone)["config_hash"] != record["config_hash"]

"""Loads CLIP and SigLIP: by open_clip's tag, from the hub, or from a folder or file."""

from pathlib import Path
from typing import Any

import torch

from czsl_bench.backbones import open_clip_layout
from czsl_bench.backbones.architecture import Architecture, built_like_clip, preprocessing, wrap
from czsl_bench.backbones.builtin import OPENAI_MODELS
from czsl_bench.backbones.checkpoint import Checkpoint, described
from czsl_bench.backbones.image import Preprocessing
from czsl_bench.backbones.places import Folder, Place, Repository, downloading
from czsl_bench.backbones.tokenizer import Tokenizer
from czsl_bench.backbones.towers import Backbone, assert_same_features
from czsl_bench.backbones.weight_files import Tensors
from czsl_bench.config import BackboneConfig
from czsl_bench.errors import ConfigError, WeightsError, did_you_mean
from czsl_bench.runtime.files import user_path


def load_openai(config: BackboneConfig) -> Backbone:
    return _load_tag(config, OPENAI_MODELS[config.name], "openai")


def load_open_clip(config: BackboneConfig) -> Backbone:
    """Load hf-hub:REPO, open_clip:local-dir:FOLDER or open_clip:MODEL:TAG_OR_FILE."""
    import open_clip

    model_name, _, weights = config.name.removeprefix("open_clip:").partition(":")
    if model_name == "hf-hub":
        return _load_place(config, Repository(weights))
    if model_name == "local-dir":
        return load_path(config)
    if model_name not in open_clip.list_models() or not weights:
        raise ConfigError(
            f"Can't read backbone {config.name!r}. Write open_clip:MODEL:TAG_OR_FILE with a model "
            "of open_clip.list_models(), or hf-hub:ORG/REPO."
            + did_you_mean(model_name, open_clip.list_models())
        )
    if open_clip.get_pretrained_cfg(model_name, weights):
        return _load_tag(config, model_name, weights)
    return _load_file_as(config, model_name, user_path(weights))


def load_path(config: BackboneConfig) -> Backbone:
    path = user_path(config.name.removeprefix("open_clip:local-dir:"))
    if path.is_dir():
        return _load_place(config, Folder(path))
    if path.suffix == ".json":
        raise ConfigError(f"{path} holds no weights. Name its folder: --backbone {path.parent}.")
    checkpoint = Checkpoint(path)
    architecture = checkpoint.by_config(described(Folder(path.parent)))
    return _load(config, architecture, checkpoint.weights)


def _load_place(config: BackboneConfig, place: Place) -> Backbone:
    architecture = described(place)
    if architecture and config.random_weights:
        return _load(config, architecture, None)
    if architecture is None and (other := place.config("config.json")):
        if "pretrained_cfg" in other:
            raise ConfigError(f"{place} holds a timm model. Use --backbone timm:{place.address}.")
        if "model_type" in other:
            raise ConfigError(
                f"{place} holds a {other['model_type']} model. Choose a CLIP or SigLIP with both "
                "towers, or add this one through a plugin."
            )
    checkpoint = Checkpoint(place.weights())
    return _load(config, checkpoint.by_config(architecture), checkpoint.weights)


def _load_file_as(config: BackboneConfig, model_name: str, path: Path) -> Backbone:
    import open_clip

    if config.random_weights:
        return _load(config, open_clip_layout.named(model_name), None)
    if not path.exists():
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(model_name)) or "none"
        raise WeightsError(f"{path} is no file, and no tag of {model_name}. Its tags are: {tags}.")
    if path.suffix == ".npz":
        architecture = open_clip_layout.named(model_name)
        return _load(config, architecture, open_clip_layout.read_big_vision(path, architecture))
    checkpoint = Checkpoint(Folder(path).weights() if path.is_dir() else path)
    return _load(config, checkpoint.by_name(model_name), checkpoint.weights)


def _load(config: BackboneConfig, architecture: Architecture, weights: Tensors | None) -> Backbone:
    ratio = architecture.images.get("crop_ratio", 1)
    if ratio != 1 and config.crop_ratio == 1:
        raise ConfigError(
            f"The config of {config.name} crops a part of the resized image. "
            f"Add backbone.crop_ratio={ratio:.6g}."
        )
    model = architecture.model(None if config.random_weights else weights)
    with built_like_clip(config.name):
        images = architecture.preprocessing(model)
    return _checked(config, model, architecture.tokenizer(), images)


def _load_tag(config: BackboneConfig, model_name: str, tag: str) -> Backbone:
    import open_clip

    needs_quick_gelu = open_clip.get_pretrained_cfg(model_name, tag).get("quick_gelu")
    if needs_quick_gelu and not open_clip.get_model_config(model_name).get("quick_gelu"):
        raise ConfigError(
            f"The {tag!r} weights were trained with QuickGELU, and are quietly worse without. "
            f"Use --backbone open_clip:{model_name}-quickgelu:{tag}."
        )
    pretrained = not config.random_weights
    with downloading(config.name):
        model = open_clip.create_model(
            model_name,
            tag if pretrained else None,
            load_weights=pretrained,
            require_pretrained=pretrained,
            pretrained_text=False,
        )
    with built_like_clip(config.name):
        images = preprocessing(open_clip.get_model_preprocess_cfg(model))
    return _checked(config, model, open_clip_layout.named_tokenizer(model_name), images)


@torch.no_grad()
def _checked(
    config: BackboneConfig, model: Any, tokenizer: Tokenizer, images: Preprocessing
) -> Backbone:
    """Return the model as two towers, if they reproduce its own encoders."""
    with built_like_clip(config.name):
        backbone = wrap(model, tokenizer, images, pretrained=not config.random_weights)
        pixels = torch.randn(1, 3, images.size, images.size)
        assert_same_features(backbone.image(pixels), model.encode_image(pixels))
        text, prompt = backbone.text, "a photo of green tomato"
        ids = [*tokenizer.start, *tokenizer.pieces(prompt), tokenizer.end]
        ids += [tokenizer.pad] * (text.context_length - len(ids))
        assert_same_features(text(text.pieces([prompt])), model.encode_text(torch.tensor([ids])))
    return backbone

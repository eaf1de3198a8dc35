"""The models that open_clip knows by name, and those that an open_clip_config.json describes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from czsl_bench.backbones.architecture import Architecture
from czsl_bench.backbones.places import Place, first_line
from czsl_bench.backbones.tokenizer import Tokenizer, from_open_clip
from czsl_bench.backbones.weight_files import Tensors
from czsl_bench.errors import ConfigError, WeightsError
from czsl_bench.runtime.files import refuse_lfs_pointer

CONFIG = "open_clip_config.json"
_IMAGE_KEYS = ("mean", "std", "interpolation", "resize_mode")


def named(model_name: str) -> Architecture:
    """Return one of open_clip's models, with the preprocessing that its published weights share."""
    import open_clip

    published = published_preprocessing(model_name)
    images = {key: values[0] for key, values in published.items() if len(values) == 1}
    settings = open_clip.get_model_config(model_name)
    return Architecture(model_name, settings, images, partial(named_tokenizer, model_name))


def published_preprocessing(model_name: str) -> dict[str, list[Any]]:
    """Return the values that each preprocessing key has among a model's published weights."""
    import open_clip

    quick_gelu = bool(open_clip.get_model_config(model_name).get("quick_gelu"))
    tags = open_clip.list_pretrained_tags_by_model(model_name)
    configs = [open_clip.get_pretrained_cfg(model_name, tag) for tag in tags]
    configs = [each for each in configs if bool(each.get("quick_gelu")) == quick_gelu]
    return {
        key: list(dict.fromkeys(each[key] for each in configs if key in each))
        for key in _IMAGE_KEYS
    }


def described_by_open_clip(place: Place, base: Architecture | None = None) -> Architecture | None:
    """Return the model that the place's config describes. `base` gives what that leaves out."""
    config = place.config(CONFIG)
    settings, images = config.get("model_cfg") or {}, config.get("preprocess_cfg") or {}
    if not isinstance(settings, dict) or not isinstance(images, dict):
        raise WeightsError(f"{CONFIG} in {place} is not as open_clip writes it. Restore it.")
    name = f"the model that {CONFIG} in {place} describes"
    if "text_cfg" in settings:
        tokenizer = base.tokenizer if base else partial(named_tokenizer, place.address)
        return Architecture(name, settings, (base.images if base else {}) | images, tokenizer)
    if base and config:
        return replace(base, settings=base.settings | settings, images=base.images | images)
    return None


def models_that_fit(weights: Tensors) -> Iterator[Architecture]:
    """Yield open_clip's models whose shapes are those of the weights."""
    import open_clip
    from open_clip.model import CLIPTextCfg

    table = weights.get("token_embedding.weight", weights.get("text.token_embedding.weight"))
    shape = getattr(table, "shape", torch.Size())
    for model_name in open_clip.list_models():
        settings = open_clip.get_model_config(model_name)
        text = vars(CLIPTextCfg()) | settings.get("text_cfg", {})
        # Building a model takes a moment even without weights, so most are ruled out before.
        if shape == (text["vocab_size"], text["width"]) and _may_fit(settings, weights):
            architecture = named(model_name)
            try:
                if not architecture.misfit(weights):
                    yield architecture
            except ConfigError:  # no plain CLIP or SigLIP
                continue


def _may_fit(settings: dict[str, Any], weights: Tensors) -> bool:
    vision, patches = settings.get("vision_cfg", {}), weights.get("visual.conv1.weight")
    if patches is None:
        return "timm_model_name" in vision
    return patches.shape == (vision.get("width"), 3, *[vision.get("patch_size")] * 2)


def read_big_vision(path: Path, architecture: Architecture) -> Tensors:
    """Return the weights in one of Google's own .npz files, which open_clip converts."""
    import open_clip

    refuse_lfs_pointer(path, WeightsError)
    model = architecture.model()
    try:
        open_clip.load_checkpoint(model, str(path))
    except Exception as error:
        raise WeightsError(
            f"{path} holds no big_vision weights of {architecture.name}: {first_line(error)}\n"
            "Name the file's own model."
        ) from error
    return model.state_dict()


def named_tokenizer(model_name: str) -> Tokenizer:
    import open_clip

    try:
        return from_open_clip(open_clip.get_tokenizer(model_name))
    except (ImportError, OSError, ValueError) as error:
        raise WeightsError(
            f"The tokenizer of {model_name} can't be had: {first_line(error)}\n"
            "It needs `pip install transformers`, and its files from the hub or in the folder."
        ) from error

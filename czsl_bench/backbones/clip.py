"""Backbones that open_clip loads itself: OpenAI's CLIP and a user's own choice."""

import logging
from pathlib import Path
from typing import Any

import open_clip
import torch

from czsl_bench.backbones.builtin import OPENAI_MODELS
from czsl_bench.backbones.image import (
    ImageTower,
    OpenClipImageTower,
    Preprocessing,
    TimmImageTower,
)
from czsl_bench.backbones.loading import fetching_weights
from czsl_bench.backbones.text import TextTower
from czsl_bench.backbones.tokenizer import Tokenizer, from_open_clip
from czsl_bench.backbones.torchscript import is_torchscript, read_torchscript
from czsl_bench.backbones.towers import Backbone
from czsl_bench.config import BackboneConfig
from czsl_bench.errors import ConfigError, did_you_mean
from czsl_bench.runtime.files import user_path

# Other tensors in OpenAI's files.
_NOT_WEIGHTS = ("input_resolution", "context_length", "vocab_size", "attn_mask")


def wrap(model: Any, tokenizer: Tokenizer, images: Preprocessing, *, pretrained: bool) -> Backbone:
    """Return an open_clip model as two towers that share its weights."""
    visual = model.eval().visual
    image: ImageTower
    if isinstance(visual, open_clip.transformer.VisionTransformer):
        image = OpenClipImageTower(visual, images)
    elif hasattr(visual, "trunk"):
        image = TimmImageTower(visual.trunk, images, visual.head)
    else:
        image = TimmImageTower(visual, images)
    text = TextTower(getattr(model, "text", model), tokenizer)
    return Backbone(image, text, model.logit_scale.exp().item(), pretrained=pretrained)


def load_openai(config: BackboneConfig) -> Backbone:
    return _load(config, OPENAI_MODELS[config.name], "openai")


def load_open_clip(config: BackboneConfig) -> Backbone:
    name = config.name.removeprefix("open_clip:")
    if name.startswith("hf-hub:"):
        return _load(config, name, None)
    if name.startswith("local-dir:"):
        return _load(config, f"local-dir:{user_path(name.removeprefix('local-dir:'))}", None)
    model_name, _, weights = name.partition(":")
    if model_name not in open_clip.list_models() or not weights:
        raise ConfigError(
            f"Can't read backbone {config.name!r}. Write open_clip:MODEL:TAG_OR_FILE with a model "
            "of open_clip.list_models(), or hf-hub:ORG/REPO."
            + did_you_mean(model_name, open_clip.list_models())
        )
    tag = open_clip.get_pretrained_cfg(model_name, weights)
    if tag.get("quick_gelu") and not open_clip.get_model_config(model_name).get("quick_gelu"):
        raise ConfigError(
            f"The {weights!r} weights were trained with QuickGELU, and are quietly worse without. "
            f"Use --backbone open_clip:{model_name}-quickgelu:{weights}."
        )
    return _load(config, model_name, weights if tag else str(user_path(weights)))


def _load(config: BackboneConfig, model_name: str, weights: str | None) -> Backbone:
    """`weights` is a tag or a file, or None where the model's name gives a repository or folder."""
    pretrained = not config.random_weights
    with fetching_weights(config.name):
        if pretrained and weights and is_torchscript(Path(weights)):
            model = _openai_file(model_name, Path(weights))
        else:
            model = open_clip.create_model(
                model_name,
                weights if pretrained else None,
                load_weights=pretrained,
                require_pretrained=pretrained,
                pretrained_text=False,
                force_preprocess_cfg=weights and _preprocessing_of_file(model_name, weights),
            )
        tokenizer = open_clip.get_tokenizer(model_name)
    stock = open_clip.get_model_preprocess_cfg(model)
    size = stock["size"] if isinstance(stock["size"], int) else stock["size"][0]
    images = Preprocessing(
        size,
        tuple(stock["mean"]),
        tuple(stock["std"]),
        squash=stock["resize_mode"] == "squash",
        interpolation=stock["interpolation"],
    )
    try:
        backbone = wrap(model, from_open_clip(tokenizer), images, pretrained=pretrained)
        _assert_parity(backbone, model, tokenizer)
    except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise ConfigError(
            f"Backbone {config.name!r} is not built like the CLIP and SigLIP transformers that "
            "the towers reproduce. Choose a plain ViT model, or add this one through a plugin."
        ) from error
    return backbone


def _openai_file(model_name: str, path: Path) -> Any:
    """Load one of OpenAI's own files. open_clip's default preprocessing is OpenAI's."""
    if not open_clip.get_model_config(model_name).get("quick_gelu"):
        raise ConfigError(
            f"{path} is in OpenAI's format, whose weights are quietly worse without QuickGELU. "
            f"Use --backbone open_clip:{model_name}-quickgelu:{path}."
        )
    # open_clip would warn that the model has random weights.
    logger = logging.getLogger("open_clip.factory")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        model = open_clip.create_model(model_name, pretrained_text=False)
    finally:
        logger.disabled = was_disabled
    tensors = read_torchscript(path).items()
    weights = {name: value for name, value in tensors if not name.endswith(_NOT_WEIGHTS)}
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise ConfigError(
            f"The weights in {path} don't fit {model_name}. Name the file's own architecture, "
            f"one of: {', '.join(OPENAI_MODELS.values())}."
        ) from error
    return model


def _preprocessing_of_file(model_name: str, weights: str) -> dict[str, Any] | None:
    """For a local checkpoint, return the preprocessing that all the model's tags share."""
    if open_clip.get_pretrained_cfg(model_name, weights):
        return None
    tags = open_clip.list_pretrained_tags_by_model(model_name)
    configs = [open_clip.get_pretrained_cfg(model_name, tag) for tag in tags]
    keys = ("mean", "std", "interpolation", "resize_mode")
    return {key: configs[0][key] for key in keys if len({c[key] for c in configs}) == 1}


@torch.no_grad()
def _assert_parity(backbone: Backbone, model: Any, tokenizer: Any) -> None:
    """Raise unless both towers reproduce the open_clip model's own encoders."""
    size, prompt = backbone.image.preprocessing.size, ["a photo of green tomato"]
    pixels = torch.randn(1, 3, size, size)
    for ours, stock in (
        (backbone.image(pixels), model.encode_image(pixels)),
        (backbone.text(backbone.text.pieces(prompt)), model.encode_text(tokenizer(prompt))),
    ):
        torch.testing.assert_close(ours, stock, rtol=0, atol=1e-3 * float(stock.abs().max()))

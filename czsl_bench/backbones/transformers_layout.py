"""CLIP and SigLIP as transformers saves them, restated for open_clip's models.

Neither library converts in this direction.
"""

import re
from functools import partial
from typing import Any

import torch

from czsl_bench.backbones.architecture import Architecture
from czsl_bench.backbones.places import Place, Repository
from czsl_bench.backbones.tokenizer import Tokenizer, from_file, openai_tokenizer
from czsl_bench.backbones.weight_files import Tensors
from czsl_bench.errors import ConfigError, WeightsError

CONFIGS = ("config.json", "preprocessor_config.json", "processor_config.json", "tokenizer.json")
CLIP_VOCABULARY = 49408
SIGLIP_REPOSITORIES = {  # by the size of the vocabulary
    32000: Repository("google/siglip-base-patch16-224"),
    256000: Repository("google/siglip2-base-patch16-224"),
}

# A config leaves out the values that equal these defaults of transformers.
_BASE = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
}
_CLIP = _BASE | {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}
_SIGLIP = _BASE | {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
_NARROW = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}
_DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    "clip": {
        "vision": _CLIP | {"image_size": 224, "patch_size": 32},
        "text": _CLIP | _NARROW | {"vocab_size": CLIP_VOCABULARY, "max_position_embeddings": 77},
    },
    "siglip": {
        "vision": _SIGLIP | {"image_size": 224, "patch_size": 16},
        "text": _SIGLIP | {"vocab_size": 32000, "max_position_embeddings": 64},
    },
}
MODEL_TYPES = tuple(_DEFAULTS)
_TANH_GELUS = ("gelu_pytorch_tanh", "gelu_new")
_INTERPOLATIONS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # by Pillow's numbers

_TEXT_NAMES = {
    "text_model": "text",
    "text_projection.weight": "text.text_projection",
    "embeddings.token_embedding": "token_embedding",
    "embeddings.position_embedding.weight": "positional_embedding",
    "encoder.layers": "transformer.resblocks",
    "final_layer_norm": "ln_final",
    "layer_norm": "ln_",
    "self_attn.qkv.": "attn.in_proj_",
    "self_attn": "attn",
    "fc1": "c_fc",
    "fc2": "c_proj",
    "head": "text_projection",
}
_CLIP_IMAGE_NAMES = {
    "vision_model": "visual",
    "visual_projection.weight": "visual.proj",
    "embeddings.patch_embedding": "conv1",
    "embeddings.class_embedding": "class_embedding",
    "pre_layrnorm": "ln_pre",
    "post_layernorm": "ln_post",
} | _TEXT_NAMES
_SIGLIP_IMAGE_NAMES = {
    "vision_model": "visual.trunk",
    "embeddings.patch_embedding": "patch_embed.proj",
    "embeddings.position_embedding.weight": "pos_embed",
    "encoder.layers": "blocks",
    "layer_norm": "norm",
    "self_attn.qkv": "attn.qkv",
    "self_attn.out_proj": "attn.proj",
    "post_layernorm": "norm",
    "head.probe": "attn_pool.latent",
    "head.attention.out_proj": "attn_pool.proj",
    "head.attention": "attn_pool",
    "head.layernorm": "attn_pool.norm",
    "head.mlp": "attn_pool.mlp",
}


def with_open_clip_names(weights: Tensors) -> Tensors:
    """Rename and reshape the tensors of transformers' CLIPModel or SiglipModel."""
    is_siglip = "vision_model.head.probe" in weights
    image_names = _SIGLIP_IMAGE_NAMES if is_siglip else _CLIP_IMAGE_NAMES
    renamed = {}
    for name, tensor in _with_stacked_attention(weights).items():
        if name.endswith("position_ids"):
            continue
        if name.endswith("_projection.weight"):
            tensor = tensor.T
        for old, new in (image_names if name.startswith("vis") else _TEXT_NAMES).items():
            name = name.replace(old, new)
        renamed[name] = tensor[None] if name.endswith(".pos_embed") else tensor
    return renamed


def _with_stacked_attention(weights: Tensors) -> Tensors:
    """Join each block's q, k and v. Split those of SigLIP's pooling head, which come joined."""
    stacked = dict(weights)
    for name, tensor in weights.items():
        parts = [name.replace(".q_proj.", f".{letter}_proj.") for letter in "qkv"]
        if ".q_proj." in name and len({getattr(weights.get(p), "shape", 0) for p in parts}) == 1:
            stacked[name.replace(".q_proj.", ".qkv.")] = torch.cat([stacked.pop(p) for p in parts])
        elif re.fullmatch(r"vision_model\.head\.attention\.in_proj_\w+", name):
            q, kv = stacked.pop(name).tensor_split([len(tensor) // 3])
            stacked[name.replace("in_proj_", "q.")] = q.clone()
            stacked[name.replace("in_proj_", "kv.")] = kv.clone()
    return stacked


def described_by_transformers(place: Place) -> Architecture | None:
    """Return the CLIP or SigLIP that the place's config.json describes, if it describes one."""
    config = place.config("config.json")
    if config.get("model_type") not in MODEL_TYPES:
        return None
    processor = place.config("processor_config.json").get("image_processor")
    try:
        return architecture(config, processor or place.config("preprocessor_config.json"), place)
    except (AttributeError, KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise WeightsError(
            f"The configs in {place} are not as transformers writes them: {error!r}. Restore them."
        ) from error


def architecture(config: dict[str, Any], processor: dict[str, Any], place: Place) -> Architecture:
    """Restate a model's config and its image processor's. `place` has the tokenizer."""
    is_siglip = config["model_type"] == "siglip"
    vision, text = (
        defaults | (config.get(f"{tower}_config_dict") or config.get(f"{tower}_config") or {})
        for tower, defaults in _DEFAULTS[config["model_type"]].items()
    )
    activation = vision["hidden_act"]
    known = ("gelu", *_TANH_GELUS, *([] if is_siglip else ["quick_gelu"]))
    if activation not in known or text["hidden_act"] != activation:
        raise ConfigError(
            f"The towers in {place} use {activation} and {text['hidden_act']}. Choose a model "
            f"whose towers share one of {', '.join(known)}, or add this one through a plugin."
        )
    settings = _siglip(vision, text) if is_siglip else _clip(vision, text, config)
    return Architecture(
        name=f"the model that config.json in {place} describes",
        settings=settings | {"quick_gelu": activation == "quick_gelu"},
        images=_images(processor, is_siglip),
        tokenizer=partial(_tokenizer, place, text["vocab_size"], is_siglip),
        tanh_gelu=activation in _TANH_GELUS,
    )


def _blocks(tower: dict[str, Any]) -> dict[str, Any]:
    return {
        "width": tower["hidden_size"],
        "layers": tower["num_hidden_layers"],
        "mlp_ratio": (tower["intermediate_size"] + 0.5) / tower["hidden_size"],  # is rounded down
        "norm_kwargs": {"eps": tower["layer_norm_eps"]},
    }


def _text_tower(text: dict[str, Any]) -> dict[str, Any]:
    return _blocks(text) | {
        "heads": text["num_attention_heads"],
        "vocab_size": text["vocab_size"],
        "context_length": text["max_position_embeddings"],
    }


def _clip(vision: dict[str, Any], text: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    patches = {key: vision[key] for key in ("image_size", "patch_size")}
    heads = {"head_width": vision["hidden_size"] // vision["num_attention_heads"]}
    return {
        "embed_dim": config.get("projection_dim", 512),
        "vision_cfg": _blocks(vision) | patches | heads,
        "text_cfg": _text_tower(text),
    }


def _siglip(vision: dict[str, Any], text: dict[str, Any]) -> dict[str, Any]:
    from timm.layers import LayerNorm

    sizes = {
        "img_size": vision["image_size"],
        "patch_size": vision["patch_size"],
        "embed_dim": vision["hidden_size"],
        "depth": vision["num_hidden_layers"],
        "num_heads": vision["num_attention_heads"],
        "mlp_ratio": _blocks(vision)["mlp_ratio"],
        "norm_layer": partial(LayerNorm, eps=vision["layer_norm_eps"]),
    }
    pooled_last = {"no_causal_mask": True, "pool_type": "last", "proj_bias": True}
    return {
        "embed_dim": text.get("projection_size") or text["hidden_size"],
        "custom_text": True,
        "vision_cfg": {
            "image_size": vision["image_size"],
            "timm_model_name": "vit_base_patch16_siglip_224",
            "timm_model_kwargs": sizes,
            "timm_pool": "map",
            "timm_proj": "none",
        },
        "text_cfg": _text_tower(text) | pooled_last,
    }


def _images(processor: dict[str, Any], is_siglip: bool) -> dict[str, Any]:
    """Return an image processor's settings under open_clip's keys, and the crop's ratio."""
    images: dict[str, Any] = {"interpolation": _INTERPOLATIONS[processor.get("resample", 3)]}
    for key, untouched in (("mean", 0.0), ("std", 1.0)):
        value = processor.get(f"image_{key}") or (0.5 if is_siglip else None)
        value = value if processor.get("do_normalize", True) else untouched
        images[key] = [value] * 3 if isinstance(value, int | float) else value
    size, crop = processor.get("size"), processor.get("crop_size")
    squash = is_siglip or isinstance(size, list) or (isinstance(size, dict) and "height" in size)
    images["resize_mode"] = "squash" if squash else "shortest"
    if size and crop and processor.get("do_center_crop", not is_siglip):
        images["crop_ratio"] = _side(crop) / _side(size)
    return images


def _side(size: Any) -> int:
    if isinstance(size, dict):
        return size.get("shortest_edge") or size["height"]
    return size[0] if isinstance(size, list) else size


def _tokenizer(place: Place, vocabulary: int, is_siglip: bool) -> Tokenizer:
    """Return the model's own tokenizer, or else the one that its family published."""
    if path := place.find("tokenizer.json"):
        return from_file(path, vocabulary)
    if vocabulary == CLIP_VOCABULARY and not is_siglip:
        return openai_tokenizer()
    advice = f"{place} has no tokenizer.json. Copy that of the model which it was trained from."
    try:
        published = is_siglip and SIGLIP_REPOSITORIES.get(vocabulary)
        path = published.find("tokenizer.json") if published else None
    except WeightsError as error:
        raise WeightsError(advice) from error
    if path is None:
        raise WeightsError(advice)
    return from_file(path, vocabulary)

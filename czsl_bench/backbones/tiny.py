"""Narrow random models of both families, which run offline in milliseconds."""

from dataclasses import replace
from typing import Any

import open_clip
from timm.models.vision_transformer import VisionTransformer

from czsl_bench.backbones.architecture import wrap
from czsl_bench.backbones.image import Preprocessing
from czsl_bench.backbones.tokenizer import openai_tokenizer
from czsl_bench.backbones.towers import Backbone
from czsl_bench.config import BackboneConfig

# The widths all differ, so that a method that confuses two of them gets a shape error.
_IMAGE = {"image_size": 32, "patch_size": 8, "layers": 8, "width": 48, "head_width": 24}
_TEXT = {"context_length": 24, "vocab_size": 49408, "layers": 8, "width": 32, "heads": 2}


def tiny_clip_model() -> Any:
    return open_clip.CLIP(40, _IMAGE, _TEXT, quick_gelu=True)


def tiny_siglip_model() -> Any:
    text = {**_TEXT, "no_causal_mask": True, "pool_type": "last", "proj_bias": True}
    model = open_clip.CustomTextCLIP(48, {**_IMAGE, "layers": 1}, text)
    model.visual = VisionTransformer(
        32,
        8,
        num_classes=0,
        embed_dim=48,
        depth=8,
        num_heads=2,
        class_token=False,
        global_pool="map",
    )
    return model


def load_tiny_clip(config: BackboneConfig) -> Backbone:
    images = Preprocessing(32, open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
    return wrap(tiny_clip_model(), openai_tokenizer(), images, pretrained=False)


def load_tiny_siglip(config: BackboneConfig) -> Backbone:
    images = Preprocessing(32, (0.5,) * 3, (0.5,) * 3, squash=True)
    tokenizer = replace(openai_tokenizer(), start=(), pad=openai_tokenizer().end)
    return wrap(tiny_siglip_model(), tokenizer, images, pretrained=False)

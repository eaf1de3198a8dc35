"""Loads a pristine backbone by name."""

from dataclasses import replace

import torch

from czsl_bench.backbones.image import hash_weights
from czsl_bench.backbones.towers import STAND_IN_TEXT, Backbone
from czsl_bench.config import BackboneConfig
from czsl_bench.errors import PluginError
from czsl_bench.registry import Registry
from czsl_bench.runtime.hardware import Compute


def load_backbone(
    config: BackboneConfig | str, compute: Compute | None = None, registry: Registry | None = None
) -> Backbone:
    """Return a new, frozen backbone. Random weights, where asked for, are always the same ones."""
    config = BackboneConfig(config) if isinstance(config, str) else config
    entry = (registry or Registry()).get("backbones", config.name)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        backbone = entry.load(entry.spec.load)(config)
    if not isinstance(backbone, Backbone):
        raise PluginError(
            f"Backbone {config.name!r} of {entry.origin} loads as {type(backbone).__name__}. "
            "Make its loader return a czsl_bench.api.Backbone."
        )
    image = backbone.image
    # Before resizing, whose interpolation rounds differently from machine to machine.
    backbone.weights_hash = hash_weights(backbone, f"{backbone.logit_scale:.4f}")[:12]
    image.resize(config.image_size or image.preprocessing.size)
    image.preprocessing = replace(
        image.preprocessing,
        crop_ratio=config.crop_ratio,
        interpolation=config.interpolation or image.preprocessing.interpolation,
    )
    backbone.name = config.name
    if backbone.text_tower is None:
        backbone.load_name_reader = lambda: load_backbone(STAND_IN_TEXT, compute, registry).text
    return backbone.requires_grad_(False).place(compute or Compute()).eval()

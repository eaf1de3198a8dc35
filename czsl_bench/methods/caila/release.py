"""The checkpoints of zhaohengz/CAILA: transformers' CLIP, with the adapters inside its blocks."""

from typing import Any

import torch
from torch import Tensor

from czsl_bench.api import SITES, Release
from czsl_bench.methods.caila.adapters import MIXTURE, PRIMITIVES

_CLIP = "net.clip_model"
_SIDES = {"vision_model": "image_side", "text_model": "text_side"}
_ADAPTER = {"down_sampler": "down", "up_sampler": "up"}
# The release writes these words into its prompts, on any dataset that has the label.
_ALIASES = {
    "Faux.Fur": "fake fur",
    "Faux.Leather": "fake leather",
    "Full.grain.leather": "thick leather",
    "Hair.Calf": "hairy leather",
    "Patent.Leather": "shiny leather",
    "Boots.Ankle": "ankle boots",
    "Boots.Knee.High": "kneehigh boots",
    "Boots.Mid-Calf": "midcalf boots",
    "Shoes.Boat.Shoes": "boatshoes",
    "Shoes.Clogs.and.Mules": "clogs shoes",
    "Shoes.Flats": "flats shoes",
    "Shoes.Heels": "heels",
    "Shoes.Loafers": "loafers",
    "Shoes.Oxfords": "oxford shoes",
    "Shoes.Sneakers.and.Athletic.Shoes": "sneakers",
    "traffic_light": "traficlight",
    "trash_can": "trashcan",
    "eiffel_tower": "tower",
}


def implied_settings(release: Release) -> dict[str, Any]:
    down = release[f"{_CLIP}.text_model.encoder.layers.0.adapter1.pair.down_sampler.weight"]
    layers, labels = f"{_CLIP}.vision_model.encoder.layers", (*release.attrs, *release.objs)
    mixed = sum(f"{layers}.{i}.adapter1.{MIXTURE}" in release for i in range(release.count(layers)))
    return {
        "backbone.crop_ratio": 0.875,
        "backbone.interpolation": "bilinear",
        "method.bottleneck_ratio": down.shape[-1] // len(down),
        "method.adapted_blocks": None,
        "method.mixture_blocks": None if mixed in (0, release.count(layers) // 2) else mixed,
        "method.aliases": [f"{old}={new}" for old, new in _ALIASES.items() if old in labels],
    }


def trained_tensors(release: Release) -> dict[str, Tensor]:
    release.skip("epoch", "AUC")
    scales = (f"{_CLIP}.logit_scale", "net.attr_logit_scale", "net.obj_logit_scale")
    state = {"log_scales": torch.stack([release.take(name) for name in scales])}
    for tower, side in _SIDES.items():
        layers = f"{_CLIP}.{tower}.encoder.layers"
        for i in range(release.count(layers)):
            for number, site in enumerate(SITES, start=1):
                for concept in ("pair", *PRIMITIVES, MIXTURE):
                    if (theirs := f"{layers}.{i}.adapter{number}.{concept}") in release:
                        ours = f"{side}.adapters.{i}_{site}.of.{concept}."
                        state |= release.renamed(_ADAPTER, f"{theirs}.", ours)
    return state | release.clip(_CLIP)  # with the trained norms, token table and projections

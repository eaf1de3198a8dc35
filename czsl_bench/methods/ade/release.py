"""The checkpoints of haoosz/ade-czsl: the model under `net`, and the frozen DINO beside it."""

from typing import Any

from torch import Tensor

from czsl_bench.api import Release

_COMPOSER = {
    "attr_embedder.weight": "attrs",
    "obj_embedder.weight": "objs",
    "projection": "compose",
}
_BLOCK = {
    "norm1": "norm_in",
    "attn.q": "attention.query",
    "attn.proj": "attention.output",
    "norm2": "norm_feed",
    "mlp.fc1": "feed.up",
    "mlp.fc2": "feed.down",
    "norm_last": "norm_out",
}


def implied_settings(release: Release) -> dict[str, Any]:
    release["net.cross_attn_attr.attn.kv.weight"]  # CompCos's files have ADE's other tensors
    return {
        "backbone.crop_ratio": 0.875,
        "backbone.interpolation": "bilinear",
        "method.word_width": release["net.attr_embedder.weight"].shape[-1],
    }


def trained_tensors(release: Release) -> dict[str, Tensor]:
    release.skip("epoch", "AUC")
    state = release.renamed(_COMPOSER, "net.", "composer.")
    if "image_extractor" in release:
        state |= release.renamed({"image_extractor": "backbone.image.inner"})
    for concept, suffix in (("pair", ""), ("attr", "_attr"), ("obj", "_obj")):
        theirs, ours = f"net.cross_attn{suffix}.", f"blocks.{concept}."
        keys, values = release.take(f"{theirs}attn.kv.weight").tensor_split(2)
        state |= {f"{ours}attention.key.weight": keys, f"{ours}attention.value.weight": values}
        state |= release.renamed(_BLOCK, theirs, ours)
        state |= release.renamed({f"net.image_embedder{suffix}.mod": f"embedders.{concept}"})
    return state

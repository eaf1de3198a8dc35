"""The checkpoints of bighuang624/Troika: a bare state dict that includes the frozen CLIP."""

from typing import Any

import torch
from torch import Tensor

from czsl_bench.api import SITES, Release

_ADAPTERS = "additional_visual_params"  # those beside each attention, then those beside each MLP
_ADAPTER = {"down_proj": "down", "up_proj": "up"}
_TRACTION_LAYER = {
    "cross_attn.q_proj": "attention.query",
    "cross_attn.k_proj": "attention.key",
    "cross_attn.v_proj": "attention.value",
    "cross_attn.proj": "attention.output",
    "norm": "norm",
    "mlp.0": "feed.up",
    "mlp.3": "feed.down",
}


def implied_settings(release: Release) -> dict[str, Any]:
    return {
        "method.adapter_width": len(release[f"{_ADAPTERS}.0.down_proj.weight"]),
        "method.adapted_blocks": None,
        "method.traction_layers": max(release.count("cmt"), 1),
    }


def trained_tensors(release: Release) -> dict[str, Tensor]:
    release.skip("text_encoder")  # a second name for parts of CLIP
    state = release.clip("clip") | release.renamed(
        {"soft_att_obj": "vocabulary", "lamda": "traction.strength", "patch_norm": "patch_norm"}
    )
    contexts = [release.take(f"{kind}_ctx_vectors") for kind in ("comp", "attr", "obj")]
    state["contexts"] = torch.stack(contexts)

    blocks = release.count(_ADAPTERS) // 2
    for i in range(2 * blocks):
        ours = f"adapters.blocks.{i % blocks}.{SITES[i // blocks]}."
        state |= release.renamed(_ADAPTER, f"{_ADAPTERS}.{i}.", ours)
    for i in range(release.count("cmt")):
        state |= release.renamed(_TRACTION_LAYER, f"cmt.{i}.", f"traction.layers.{i}.")

    for kind in ("attr", "obj"):
        theirs, ours = f"{kind}_disentangler.", f"to_{kind}."
        # Our linear layer has no bias. The stored mean includes the release's.
        mean = release.take(f"{theirs}bn1_fc.running_mean") - release.take(f"{theirs}fc1.bias")
        state |= release.renamed({"fc1": "0", "bn1_fc": "1"}, theirs, ours)
        state[f"{ours}1.running_mean"] = mean
    return state

"""Recognises OpenAI's CLIP in any file. It needs QuickGELU, which a bare file can't say."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

# One layer of the image tower, as open_clip and timm name it, and its first 16 weights.
OPEN_CLIP_LAYER = "visual.transformer.resblocks.5.mlp.c_fc.weight"
TIMM_LAYER = "blocks.5.mlp.fc1.weight"
SAMPLES = {
    "clip-vit-b32": """
        -0.006596 -0.002129 0.00728 0.0004523 -0.011154 -0.00941 -0.005646 0.008705
        0.01413 0.005264 0.01084 -0.00716 0.02954 -0.007305 -0.02158 -0.003902""",
    "clip-vit-b16": """
        -0.00789 0.001942 0.01591 0.0005713 0.0221 -0.003216 0.02113 0.02533
        -0.00773 0.0328 0.02562 0.000745 -0.01752 0.01488 0.02794 -0.01915""",
    "clip-vit-l14": """
        0.005306 0.01269 0.01041 -0.0004585 -0.002726 -0.0215 0.04037 -0.0009985
        0.02022 0.009056 0.0122 0.01182 0.01549 -0.01907 0.00523 -0.001615""",
}
_NEAR = 0.9  # unrelated weights reach this cosine about once in a million times


def is_openais(layer: Tensor | None) -> bool:
    """Say whether the layer has OpenAI's own weights, at any precision of 16 bits or more."""
    return any(torch.equal(given.bfloat16(), own.bfloat16()) for _, given, own in _beside(layer))


def ancestor(layer: Tensor | None) -> str | None:
    """Name OpenAI's model whose weights the layer has, or was tuned from."""
    for name, given, own in _beside(layer):
        if F.cosine_similarity(given, own, dim=0) > _NEAR:
            return name
    return None


def _beside(layer: Tensor | None) -> Iterator[tuple[str, Tensor, Tensor]]:
    for name, text in SAMPLES.items():
        own = torch.tensor([float(number) for number in text.split()], dtype=torch.float16)
        if layer is not None and layer.numel() >= len(own):
            yield name, layer.flatten()[: len(own)].float(), own.float()

"""The checkpoints of BatsResearch/csp, which hold one tensor for CSP and for CoOp alike."""

from torch import Tensor

from czsl_bench.api import Backbone, Release

_NAME = "soft_embeddings"


def require_rows(release: Release, rows: int, meaning: str) -> None:
    """Refuse a file whose tensor does not have the rows that the method trains."""
    if "indices" in release.content:
        release.refuse("it has `indices`, and so only a part of the vocabulary. Train it on all.")
    if (shape := list(release[_NAME].shape))[:-1] != [rows]:
        release.refuse(
            f"{_NAME} has shape {shape}, and needs {rows} rows: {meaning}. Give the method and "
            "the dataset that it was trained with."
        )


def soft_embeddings(release: Release, backbone: Backbone) -> Tensor:
    if not backbone.text.causal:  # the file names no backbone, and SigLIP is as wide as ViT-L/14
        release.refuse(
            f"the release trains on OpenAI's CLIP, and {backbone.name} is none. Give --backbone "
            "clip-vit-l14 for a width of 768, and clip-vit-b32 or clip-vit-b16 for 512."
        )
    return release.take(_NAME)

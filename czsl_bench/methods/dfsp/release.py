"""The checkpoints of Forest-art/DFSP: a bare state dict with the layers of all three variants."""

from torch import Tensor

from czsl_bench.api import Release

_BLOCK = {
    "attn.out_proj": "attention.output",
    "ln_2": "mlp.0",
    "mlp.c_fc": "mlp.1.up",
    "mlp.c_proj": "mlp.1.down",
}
_ONLY_INTO_TEXT = (
    "img2txt_transform_layer1",
    "img2txt_transform_layer2",
    "crossblock_txt",
    "txt_fine_tune",
)


def require_text_into_image(release: Release) -> None:
    """Refuse the other variants, whose scores in the release depend on the batch."""
    # That norm's weights start at one, and only the other variants train them.
    norm, name = release["fusion.crossblock_txt.ln_x.weight"], release.path.name
    if "txt2img" not in name and ("img2txt" in name or "BiFusion" in name or (norm != 1).any()):
        release.refuse(
            "it was trained with the fusion img2txt or BiFusion, which in the release mix the "
            "images of a batch. Only a checkpoint of txt2img can be scored here."
        )


def trained_tensors(release: Release) -> dict[str, Tensor]:
    release.skip("text_encoder", *(f"fusion.{layer}" for layer in _ONLY_INTO_TEXT))
    release.skip("fusion.txt2img_transform_layer2.bias")  # the next LayerNorm cancels it
    names = {
        "soft_att_obj": "vocabulary",
        "soft_prompt": "context",
        "fusion.txt2img_transform_layer1": "text_memory.channels",
        "fusion.txt2img_transform_layer2": "text_memory.tokens",
    }
    cross_norms = {"ln_x": "norm", "ln_y": "memory_norm"}
    return (
        release.clip("clip")
        | release.renamed(names)
        | _block(release, "fusion.crossblock_img.", "image_cross.", cross_norms)
        | _block(release, "fusion.resblocks_img.0.", "image_self.", {"ln_1": "norm"})
        | _block(release, "fusion.resblocks_txt.0.", "text_self.", {"ln_1": "norm"})
    )


def _block(release: Release, theirs: str, ours: str, norms: dict[str, str]) -> dict[str, Tensor]:
    state = release.renamed(_BLOCK | norms, theirs, ours)
    for kind in ("weight", "bias"):
        thirds = release.take(f"{theirs}attn.in_proj_{kind}").tensor_split(3)
        for layer, third in zip(("query", "key", "value"), thirds, strict=True):
            state[f"{ours}attention.{layer}.{kind}"] = third
    del state[f"{ours}attention.key.bias"]  # the softmax cancels it
    return state

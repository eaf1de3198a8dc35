"""Google's SigLIP checkpoints, moved from the transformers layout into open_clip's model."""

import re
from typing import Any, NamedTuple

import open_clip
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors.torch import load_file
from tokenizers import Tokenizer as HubTokenizer
from torch import Tensor, nn

from czsl_bench.backbones.clip import wrap
from czsl_bench.backbones.image import Preprocessing
from czsl_bench.backbones.loading import fetching_weights
from czsl_bench.backbones.tokenizer import Tokenizer
from czsl_bench.backbones.towers import Backbone
from czsl_bench.config import BackboneConfig


class Checkpoint(NamedTuple):
    repository: str
    architecture: str  # open_clip's name for it
    interpolation: str
    pad: int  # the id of the padding token


CHECKPOINTS = {
    "siglip-b16": Checkpoint("google/siglip-base-patch16-224", "ViT-B-16-SigLIP", "bicubic", 1),
    "siglip2-b16": Checkpoint("google/siglip2-base-patch16-224", "ViT-B-16-SigLIP2", "bilinear", 0),
}
_END = 1  # the id of the end token

_IMAGE_NAMES = {
    "vision_model": "visual.trunk",
    "embeddings.patch_embedding": "patch_embed.proj",
    "embeddings.position_embedding.weight": "pos_embed",
    "encoder.layers": "blocks",
    "layer_norm": "norm",
    "self_attn.q_proj": "attn.qkv",
    "self_attn.out_proj": "attn.proj",
    "post_layernorm": "norm",
    "head.probe": "attn_pool.latent",
    "head.attention.out_proj": "attn_pool.proj",
    "head.layernorm": "attn_pool.norm",
    "head.mlp": "attn_pool.mlp",
}
_TEXT_NAMES = {
    "text_model": "text",
    "embeddings.token_embedding": "token_embedding",
    "embeddings.position_embedding.weight": "positional_embedding",
    "encoder.layers": "transformer.resblocks",
    "final_layer_norm": "ln_final",
    "layer_norm": "ln_",
    "self_attn.q_proj.": "attn.in_proj_",
    "self_attn": "attn",
    "fc1": "c_fc",
    "fc2": "c_proj",
    "head": "text_projection",
}


def load_siglip(config: BackboneConfig) -> Backbone:
    repository, architecture, interpolation, pad = CHECKPOINTS[config.name]
    with fetching_weights(config.name):
        words = HubTokenizer.from_file(_hub_file(repository, "tokenizer.json"))
        words.no_padding()
        if config.random_weights:
            model = _architecture(architecture)
        else:
            with torch.device("meta"):  # skips the random initialisation, which takes seconds
                model = _architecture(architecture)
            weights = load_file(_hub_file(repository, "model.safetensors"))
            model.load_state_dict(_renamed(weights), assign=True)

    def pieces(text: str) -> list[int]:
        return words.encode(text, add_special_tokens=False).ids

    images = Preprocessing(224, (0.5,) * 3, (0.5,) * 3, squash=True, interpolation=interpolation)
    tokenizer = Tokenizer(pieces, start=(), end=_END, pad=pad)
    return wrap(model, tokenizer, images, pretrained=not config.random_weights)


def _hub_file(repository: str, name: str) -> str:
    cached = try_to_load_from_cache(repository, name)  # spares a request, and works offline
    return cached if isinstance(cached, str) else hf_hub_download(repository, name)


def _architecture(name: str) -> Any:
    settings = open_clip.get_model_config(name)
    del settings["custom_text"]
    model = open_clip.CustomTextCLIP(**settings)
    for path, module in list(model.named_modules()):
        if type(module).__name__ == "GELU":
            model.set_submodule(path, nn.GELU(approximate="tanh"))
    return model


def _renamed(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for key, tensor in weights.items():
        if re.search(r"\.[kv]_proj\.", key):
            continue
        if ".q_proj." in key:
            tensor = torch.cat([weights[key.replace("q_proj", f"{x}_proj")] for x in "qkv"])
        for old, new in (_IMAGE_NAMES if key.startswith("vision") else _TEXT_NAMES).items():
            key = key.replace(old, new)
        renamed[key] = tensor
    for kind in ("weight", "bias"):
        stacked = renamed.pop(f"visual.trunk.head.attention.in_proj_{kind}")
        q, kv = stacked.tensor_split([len(stacked) // 3])
        renamed[f"visual.trunk.attn_pool.q.{kind}"] = q.clone()
        renamed[f"visual.trunk.attn_pool.kv.{kind}"] = kv.clone()
    renamed["visual.trunk.pos_embed"] = renamed["visual.trunk.pos_embed"][None]
    for scalar in ("logit_scale", "logit_bias"):
        renamed[scalar] = renamed[scalar].reshape(())
    return renamed

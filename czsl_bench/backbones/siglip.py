"""Google's SigLIP checkpoint, moved from the transformers layout into open_clip's model."""

import re
from typing import Any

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

REPOSITORY = "google/siglip-base-patch16-224"
_END = 1  # the id of the end token, which is also the padding token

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
    with fetching_weights(config.name):
        words = HubTokenizer.from_file(_hub_file("tokenizer.json"))
        if config.random_weights:
            model = _architecture()
        else:
            with torch.device("meta"):  # skips the random initialisation, which takes seconds
                model = _architecture()
            model.load_state_dict(_renamed(load_file(_hub_file("model.safetensors"))), assign=True)

    def pieces(text: str) -> list[int]:
        return words.encode(text, add_special_tokens=False).ids

    images = Preprocessing(224, (0.5,) * 3, (0.5,) * 3, squash=True)
    tokenizer = Tokenizer(pieces, start=(), end=_END, pad=_END)
    return wrap(model, tokenizer, images, pretrained=not config.random_weights)


def _hub_file(name: str) -> str:
    cached = try_to_load_from_cache(REPOSITORY, name)  # spares a request, and works offline
    return cached if isinstance(cached, str) else hf_hub_download(REPOSITORY, name)


def _architecture() -> Any:
    settings = open_clip.get_model_config("ViT-B-16-SigLIP")
    del settings["custom_text"]
    model = open_clip.CustomTextCLIP(**settings)
    for name, module in list(model.named_modules()):
        if type(module).__name__ == "GELU":
            model.set_submodule(name, nn.GELU(approximate="tanh"))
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

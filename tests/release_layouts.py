"""Writes a method's tensors as its paper's own code saves them."""

import re

import numpy as np
import torch

from czsl_bench.backbones.tiny import tiny_clip_model


def renamed(tensors, *rules):
    result = {}
    for name, tensor in tensors.items():
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        result[name] = tensor.clone()
    return result


def openai_clip():
    """Return tiny-clip under OpenAI's names."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return tiny_clip_model().state_dict()


def frozen_clip():
    """CLIP as DFSP and Troika hold it: cut to 8 positions, and its text tower named twice."""
    clip = openai_clip()
    clip["positional_embedding"] = clip["positional_embedding"][:8]
    text = {name: x for name, x in clip.items() if not name.startswith(("visual", "logit"))}
    return renamed(clip, ("^", "clip.")) | renamed(text, ("^", "text_encoder."))


def csp(state):
    return {"soft_embeddings": torch.nn.Parameter(state["vocabulary"])}


def coop(state):
    return {"soft_embeddings": torch.nn.Parameter(state["context"])}


def dfsp_t2i(state):
    state = dict(state)
    for block in ("image_cross", "image_self", "text_self"):
        state[f"{block}.attention.key.bias"] = torch.randn_like(state[f"{block}.norm.bias"])
        for kind in ("weight", "bias"):
            thirds = [state.pop(f"{block}.attention.{x}.{kind}") for x in ("query", "key", "value")]
            state[f"{block}.attn.in_proj_{kind}"] = torch.cat(thirds)
    state["text_memory.tokens.bias"] = torch.randn(len(state["text_memory.tokens.weight"]))
    unused = {"fusion.crossblock_txt.ln_x.weight": torch.ones(32)}
    unused["fusion.txt_fine_tune.bias"] = torch.randn(32)
    rules = [
        ("^vocabulary", "soft_att_obj"),
        ("^context", "soft_prompt"),
        ("text_memory.channels", "fusion.txt2img_transform_layer1"),
        ("text_memory.tokens", "fusion.txt2img_transform_layer2"),
        ("image_cross.norm", "image_cross.ln_x"),
        ("memory_norm", "ln_y"),
        ("_self.norm", "_self.ln_1"),
        ("attention.output", "attn.out_proj"),
        (r"mlp\.0", "ln_2"),
        (r"mlp\.1\.up", "mlp.c_fc"),
        (r"mlp\.1\.down", "mlp.c_proj"),
        ("image_cross", "fusion.crossblock_img"),
        ("image_self", "fusion.resblocks_img.0"),
        ("text_self", "fusion.resblocks_txt.0"),
    ]
    return renamed(state, *rules) | unused | frozen_clip()


def troika(state):
    state = dict(state)
    for kind, context in zip(("comp", "attr", "obj"), state.pop("contexts"), strict=True):
        state[f"{kind}_ctx_vectors"] = context
    for kind in ("attr", "obj"):
        bias = state[f"to_{kind}.0.bias"] = torch.randn(40)
        state[f"to_{kind}.1.running_mean"] = state[f"to_{kind}.1.running_mean"] + bias
    rules = [
        ("^vocabulary", "soft_att_obj"),
        ("traction.strength", "lamda"),
        (r"^(adapters.*)\.(down|up)", r"\1.\2_proj"),
        (r"adapters.blocks.(\d).attend", r"additional_visual_params.\1"),
        (r"adapters.blocks.(\d).feed", lambda m: f"additional_visual_params.{int(m[1]) + 8}"),
        (r"to_(\w+)\.0", r"\1_disentangler.fc1"),
        (r"to_(\w+)\.1", r"\1_disentangler.bn1_fc"),
        ("traction.layers", "cmt"),
        ("attention.output", "cross_attn.proj"),
        (r"attention\.([qkv])\w+", r"cross_attn.\1_proj"),
        ("feed.up", "mlp.0"),
        ("feed.down", "mlp.3"),
    ]
    return renamed(state, *rules) | frozen_clip()


def caila(state):
    state = dict(state)
    scales = state.pop("log_scales")
    tuned = [
        ("backbone.image.inner", "visual"),
        (r"backbone.text_tower.blocks.(\d).inner", r"transformer.resblocks.\1"),
        ("backbone.text_tower.norm", "ln_final"),
        ("backbone.text_tower.projection", "text_projection"),
        ("backbone.text_tower.", ""),
    ]
    clip = openai_clip() | renamed(state, *tuned) | {"logit_scale": scales[0]}
    for name in [name for name in clip if "in_proj_" in name]:
        for letter, third in zip("qkv", clip.pop(name).chunk(3), strict=True):
            clip[name.replace("in_proj_", f"{letter}_proj.")] = third
    clip["visual_projection.weight"] = clip.pop("visual.proj").T
    clip["text_projection.weight"] = clip.pop("text_projection").T
    clip["text_model.embeddings.position_ids"] = torch.arange(24)[None]
    rules = [
        (r"^image_side.adapters.(\d)", r"visual.transformer.resblocks.\1"),
        (r"^text_side.adapters.(\d)", r"transformer.resblocks.\1"),
        ("_attend.of", ".adapter1"),
        ("_feed.of", ".adapter2"),
        (r"\.(down|up)\.", r".\1_sampler."),
        (r"^(transformer|token_embedding|positional_embedding|ln_final)", r"text_model.\1"),
        (r"^visual\.", "vision_model."),
        ("transformer.resblocks", "encoder.layers"),
        ("conv1", "patch_embedding"),
        ("positional_embedding", "position_embedding.weight"),
        (r"\.(\w+_embedding)", r".embeddings.\1"),
        ("ln_pre", "pre_layrnorm"),
        ("ln_post", "post_layernorm"),
        ("ln_final", "final_layer_norm"),
        (r"ln_(\d)", r"layer_norm\1"),
        (r"\.attn\.", ".self_attn."),
        ("c_fc", "fc1"),
        ("c_proj", "fc2"),
        ("^", "clip_model."),
    ]
    net = renamed(clip, *rules) | {"attr_logit_scale": scales[1], "obj_logit_scale": scales[2]}
    return {"net": net, "epoch": 3, "AUC": np.float64(0.4)}


def ade(state):
    state = dict(state)
    for concept in ("pair", "attr", "obj"):
        halves = [state.pop(f"blocks.{concept}.attention.{x}.weight") for x in ("key", "value")]
        state[f"blocks.{concept}.attn.kv.weight"] = torch.cat(halves)
    rules = [
        (r"composer.(attr|obj)s", r"\1_embedder.weight"),
        ("composer.compose", "projection"),
        (r"^blocks\.(\w+)", r"cross_attn_\1"),
        (r"^embedders\.(\w+)", r"image_embedder_\1.mod"),
        ("_pair", ""),
        ("norm_in", "norm1"),
        ("norm_feed", "norm2"),
        ("norm_out", "norm_last"),
        ("attention.query", "attn.q"),
        ("attention.output", "attn.proj"),
        ("feed.up", "mlp.fc1"),
        ("feed.down", "mlp.fc2"),
    ]
    tower = {name[7:]: x for name, x in openai_clip().items() if name.startswith("visual.")}
    return {"net": renamed(state, *rules), "AUC": np.float64(0.4), "image_extractor": tower}

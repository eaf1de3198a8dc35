"""Writes torchvision's ImageNet ResNet-18 as a folder that timm loads.

    python leaderboards/make_resnet18.py resnet18.tv_in1k

Use it where timm's `resnet18.tv_in1k` can't be downloaded, as
`--backbone timm:local-dir:./resnet18.tv_in1k`. It converts the hub's `microsoft/resnet-18`.
"""

import argparse
import re
from pathlib import Path

import timm
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file


def timm_key(key: str) -> str:
    """Rename a tensor of transformers' ResNet to timm's."""
    *path, layer, tensor = key.split(".")
    if path[0] == "classifier":
        return f"fc.{tensor}"
    is_convolution = layer == "convolution"
    kind = "conv" if is_convolution else "bn"
    if "embedder" in path:
        return f"{kind}1.{tensor}"
    stage, block, *position = map(int, re.findall(r"\d+", key))
    if position:
        name = f"{kind}{position[0] + 1}"
    else:
        name = "downsample.0" if is_convolution else "downsample.1"
    return f"layer{stage + 1}.{block}.{name}.{tensor}"


def write_resnet18(folder: Path) -> None:
    weights = load_file(hf_hub_download("microsoft/resnet-18", "model.safetensors"))
    model = timm.create_model("resnet18.tv_in1k")
    model.load_state_dict({timm_key(key): value for key, value in weights.items()})
    timm.models.save_for_hf(model, folder, safe_serialization=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    write_resnet18(parser.parse_args().out)

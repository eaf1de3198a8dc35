"""A CLIP or SigLIP as open_clip's settings, from which its towers are built."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from czsl_bench.backbones.image import (
    ImageTower,
    OpenClipImageTower,
    Preprocessing,
    TimmImageTower,
)
from czsl_bench.backbones.places import first_line
from czsl_bench.backbones.text import TextTower
from czsl_bench.backbones.tokenizer import Tokenizer
from czsl_bench.backbones.towers import Backbone
from czsl_bench.backbones.weight_files import Tensors, first_difference
from czsl_bench.errors import ConfigError, is_out_of_memory


@dataclass(frozen=True)
class Architecture:
    name: str  # for messages
    settings: dict[str, Any]  # open_clip's `model_cfg`
    images: dict[str, Any]  # its `preprocess_cfg`; OpenAI's preprocessing fills in the rest
    tokenizer: Callable[[], Tokenizer]
    tanh_gelu: bool = False

    @property
    def quick_gelu(self) -> bool:
        return bool(self.settings.get("quick_gelu"))

    def model(self, weights: Tensors | None = None) -> Any:
        """Return open_clip's model, with weights that fit or else with random ones."""
        if weights is None:
            return self._build()
        model = self._empty()  # skips the random initialisation, which takes seconds
        if list(model.buffers()):  # such as the causal mask, which no file holds
            model = self._build()
        state = _converted(weights, model).items()
        model.load_state_dict({name: x.float().contiguous() for name, x in state}, assign=True)
        return model

    def misfit(self, weights: Tensors) -> str | None:
        """Describe the first tensor that does not fit, if there is one."""
        model = self._empty()
        return first_difference(_converted(weights, model), model.state_dict())

    def preprocessing(self, model: Any) -> Preprocessing:
        from open_clip.transform import PreprocessCfg, merge_preprocess_dict

        size = model.visual.image_size
        return preprocessing(merge_preprocess_dict(PreprocessCfg(), self.images) | {"size": size})

    def _empty(self) -> Any:
        with torch.device("meta"):
            return self._build()

    def _build(self) -> Any:
        import open_clip

        with built_like_clip(self.name):
            settings = dict(self.settings)
            if "hf_model_name" in settings["text_cfg"]:
                raise ValueError("its text tower is one of transformers")
            settings["vision_cfg"] = settings["vision_cfg"] | {"timm_model_pretrained": False}
            is_custom = settings.pop("custom_text", False)
            model = (open_clip.CustomTextCLIP if is_custom else open_clip.CLIP)(**settings)
        for path, module in list(model.named_modules()):
            if self.tanh_gelu and type(module).__name__ == "GELU":
                model.set_submodule(path, nn.GELU(approximate="tanh"))
        return model


def _converted(weights: Tensors, model: Any) -> Tensors:
    """Return weights under the names of this one among open_clip's classes."""
    from open_clip.convert import convert_state_dict
    from open_clip.model import convert_to_custom_text_state_dict

    weights = dict(convert_state_dict(model, weights))
    if hasattr(model, "text"):
        weights = convert_to_custom_text_state_dict(weights)
    else:
        weights = {name.removeprefix("text."): tensor for name, tensor in weights.items()}
    # SigLIP's bias is one constant on all logits, which no method uses.
    weights.pop("logit_bias", None)
    if model.logit_bias is not None:
        weights["logit_bias"] = torch.zeros(model.logit_bias.shape)
    if "logit_scale" in weights and weights["logit_scale"].numel() == 1:
        weights["logit_scale"] = weights["logit_scale"].reshape(model.logit_scale.shape)
    return weights


def preprocessing(stock: dict[str, Any]) -> Preprocessing:
    """Restate open_clip's `preprocess_cfg`."""
    size = stock["size"] if isinstance(stock["size"], int) else stock["size"][0]
    if stock["resize_mode"] not in ("shortest", "squash"):
        raise ValueError(f"it resizes by {stock['resize_mode']!r}")
    if not len(stock["mean"]) == len(stock["std"]) == 3:
        raise ValueError("its mean and std are not three numbers each")
    return Preprocessing(
        size,
        tuple(stock["mean"]),
        tuple(stock["std"]),
        squash=stock["resize_mode"] == "squash",
        interpolation=stock["interpolation"],
    )


def wrap(model: Any, tokenizer: Tokenizer, images: Preprocessing, *, pretrained: bool) -> Backbone:
    """Return an open_clip model as two towers that share its weights."""
    from open_clip.transformer import VisionTransformer

    visual = model.eval().visual
    image: ImageTower
    if isinstance(visual, VisionTransformer):
        image = OpenClipImageTower(visual, images)
    elif hasattr(visual, "trunk"):
        image = TimmImageTower(visual.trunk, images, visual.head)
    else:
        image = TimmImageTower(visual, images)
    text = TextTower(getattr(model, "text", model), tokenizer)
    return Backbone(image, text, model.logit_scale.exp().item(), pretrained=pretrained)


@contextmanager
def built_like_clip(name: str) -> Iterator[None]:
    """Turn a failure to build or run a model into a message."""
    try:
        yield
    except (AssertionError, AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        raise ConfigError(
            f"The towers reproduce plain CLIP and SigLIP transformers, and {name} is none "
            f"({first_line(error)}). Choose a plain ViT model, or add this one through a plugin."
        ) from error

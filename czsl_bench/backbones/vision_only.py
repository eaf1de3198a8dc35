"""Any timm model, as a backbone that has an image tower and no text tower."""

import math
from typing import Any

import timm
import torch
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from czsl_bench.backbones import openai_weights
from czsl_bench.backbones.image import ImageTower, Preprocessing, TimmImageTower
from czsl_bench.backbones.places import downloading, first_line
from czsl_bench.backbones.towers import Backbone, assert_same_features
from czsl_bench.config import BackboneConfig
from czsl_bench.errors import ConfigError, WeightsError, did_you_mean, is_out_of_memory
from czsl_bench.runtime.files import refuse_lfs_pointer, user_path


class WholeImageTower(ImageTower):
    """Wraps a model that is not a plain ViT. `embed` returns its last feature map, as tokens."""

    def __init__(self, model: Any, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.inner, self.preprocessing, self.blocks = model, preprocessing, nn.ModuleList()
        self._resample(preprocessing.size)

    def embed(self, pixels: Tensor) -> Tensor:
        return self._as_tokens(self.inner.forward_features(pixels))

    def summarise(self, x: Tensor) -> Tensor:
        return x[:, 0] if self.prefix_tokens else x.mean(dim=1)

    def norm(self, x: Tensor) -> Tensor:
        return x

    def pool(self, x: Tensor) -> Tensor:
        """Use the model's own head, which may add layers to the pooling and change the width."""
        x = x.unflatten(1, self._positions).movedim(-1, self._channel_axis)
        return self.inner.forward_head(x, pre_logits=True)

    def _as_tokens(self, features: Tensor) -> Tensor:
        return features.movedim(self._channel_axis, -1).flatten(1, -2)

    @torch.no_grad()
    def _resample(self, size: int) -> None:
        """Run one image to see if the feature map is [B, D, H, W], [B, H, W, D] or [B, L, D]."""
        features = self.inner.forward_features(torch.zeros(1, 3, size, size))
        square_last = features.ndim == 4 and features.shape[2] == features.shape[3]
        channels_first = square_last and getattr(self.inner, "output_fmt", None) != "NHWC"
        self._channel_axis = 1 if channels_first else -1
        self._positions = features.movedim(self._channel_axis, -1).shape[1:-1]
        tokens = self._as_tokens(features)
        _, count, self.width = tokens.shape
        self.grid = math.isqrt(count - getattr(self.inner, "num_prefix_tokens", 0))
        self.prefix_tokens = count - self.grid**2
        self.feature_width = self.pool(tokens).shape[1]


def load_timm(config: BackboneConfig) -> Backbone:
    name = config.name.removeprefix("timm:")
    architecture = name.partition(".")[0]
    if ":" not in name and not timm.is_model(architecture):  # a colon is timm's "hf-hub:REPO"
        raise ConfigError(
            f"Can't read backbone {config.name!r}. Write timm:MODEL with a model of "
            f"timm.list_models().{did_you_mean(architecture, timm.list_models())}"
        )
    model = _create(config)
    if not config.random_weights:
        _require_own_activation(config.name, model)
    stock = timm.data.resolve_model_data_config(model)
    size = config.image_size or stock["input_size"][-1]
    try:
        tower: ImageTower
        if _is_plain_vit(model):
            tower = TimmImageTower(model, _preprocessing(stock, model.patch_embed.img_size[0]))
            tower.resize(size)
        else:
            if size != stock["input_size"][-1] and model.pretrained_cfg.get("fixed_input_size"):
                model = _create(config, img_size=size)
            tower = WholeImageTower(model, _preprocessing(stock, size))
        with torch.no_grad():
            pixels = torch.randn(1, 3, size, size)
            assert_same_features(tower(pixels), model(pixels))
    except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise ConfigError(
            f"Backbone {config.name!r} does not give its own pooled feature as a tower, at {size} "
            f"pixels: {first_line(error)}\n"
            "Choose another backbone.image_size or another model, or add this one through a plugin."
        ) from error
    return Backbone(tower, None, pretrained=not config.random_weights)


def _create(config: BackboneConfig, **settings: Any) -> Any:
    name, pretrained = config.name.removeprefix("timm:"), not config.random_weights
    if not name.startswith("local-dir:"):
        with downloading(config.name):
            return timm.create_model(name, pretrained, num_classes=0, **settings).eval()
    folder = user_path(name.removeprefix("local-dir:"))
    try:
        return timm.create_model(
            f"local-dir:{folder}", pretrained, num_classes=0, **settings
        ).eval()
    except Exception as error:
        if is_out_of_memory(error):
            raise
        for path in sorted(folder.glob("*")):
            refuse_lfs_pointer(path, WeightsError)
        raise WeightsError(
            f"timm can't load {folder}: {first_line(error)}\nName a folder that timm saved. One of "
            f"transformers or open_clip loads as --backbone {folder}."
        ) from error


def _require_own_activation(name: str, model: Any) -> None:
    """Refuse plain GELU for weights that were trained with QuickGELU. timm only notes it."""
    if any(type(module).__name__ == "QuickGELU" for module in model.modules()):
        return
    about = model.pretrained_cfg
    twin = about["architecture"].replace("_clip_", "_clip_quickgelu_")
    published = f"{twin}.{about.get('tag')}"
    if twin == about["architecture"]:
        return
    if published in timm.list_pretrained(f"{twin}*"):
        advice = f"Use --backbone timm:{published}"
    elif openai_weights.is_openais(model.state_dict().get(openai_weights.TIMM_LAYER)):
        advice = f"Use --backbone timm:{twin}.openai"
    else:
        return
    if "local-dir:" in name:
        advice += f', or set "architecture" to "{twin}" in the folder\'s config.json'
    raise ConfigError(
        f"The weights of {name} were trained with QuickGELU, and are quietly worse without. "
        f"{advice}."
    )


def _is_plain_vit(model: Any) -> bool:
    """Return whether `TimmImageTower` can run the model: timm's own ViT class and blocks."""
    return (
        type(model) is VisionTransformer
        and type(model.patch_embed) is timm.layers.PatchEmbed
        and all(type(block) is Block for block in model.blocks)
    )


def _preprocessing(stock: dict[str, Any], size: int) -> Preprocessing:
    return Preprocessing(
        size,
        tuple(stock["mean"]),
        tuple(stock["std"]),
        squash=stock["crop_mode"] == "squash",
        interpolation=stock["interpolation"],
    )

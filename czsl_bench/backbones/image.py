"""Image towers over open_clip's and timm's vision transformers."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from czsl_bench.backbones.blocks import OpenClipBlock, TimmBlock
from czsl_bench.config import require

# Where the frozen part ends: nowhere, after this many blocks, or after pooling.
Depth = Literal["pixels", "pooled"] | int


@dataclass(frozen=True)
class Preprocessing:
    """How a photo becomes the tower's input."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    squash: bool = False  # resize both sides, where the default resizes the short one and crops
    crop_ratio: float = 1.0
    interpolation: str = "bicubic"


def hash_weights(module: nn.Module, about: str) -> str:
    """Hash some text about a module, and then its parameters and buffers."""
    digest = hashlib.sha256(about.encode())
    for tensor in (*module.parameters(), *module.buffers()):
        digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


class ImageTower(nn.Module):
    """`embed` turns pixels into tokens [B, M, width], `blocks` refine them, `pool` reads them."""

    width: int
    feature_width: int  # of `pool`
    grid: int  # patches a side
    prefix_tokens: int  # the class token and any registers, ahead of the patches
    preprocessing: Preprocessing
    blocks: Any  # a ModuleList of Block

    @property
    def num_tokens(self) -> int:
        return self.prefix_tokens + self.grid**2

    @property
    def pooled_tokens(self) -> slice:
        """The tokens that `pool` may read."""
        return slice(None)

    def embed(self, pixels: Tensor) -> Tensor:
        raise NotImplementedError

    def summarise(self, x: Tensor) -> Tensor:
        """Return the final norm and pooling of the last block's tokens: [B, width]."""
        raise NotImplementedError

    def norm(self, x: Tensor) -> Tensor:
        """Return the tokens after the final norm."""
        raise NotImplementedError

    def project(self, x: Tensor) -> Tensor:
        """Map [..., width] to [..., feature_width]."""
        return x

    def projection_parameters(self) -> list[nn.Parameter]:
        """Return the weights of `project`; none if the tower has no projection."""
        return []

    def pool(self, x: Tensor) -> Tensor:
        """Return the image's feature, not normalised: [B, feature_width]."""
        return self.project(self.summarise(x))

    def summary_and_patches(self, x: Tensor) -> Tensor:
        """Return [B, 1 + grid², width]: the class token or its stand-in, then normed patches."""
        return torch.cat([self.summarise(x)[:, None], self.norm(x)[:, self.prefix_tokens :]], dim=1)

    def trunk(self, pixels: Tensor, depth: Depth) -> Tensor:
        """Run the tower up to `depth`."""
        if depth == "pixels":
            return pixels
        x = self.embed(pixels).float()  # the residual stream is float32 at any precision
        for block in self.blocks[: None if depth == "pooled" else depth]:
            x = block(x)
        return self.pool(x) if depth == "pooled" else x

    def forward(self, pixels: Tensor) -> Tensor:
        return self.trunk(pixels, "pooled")

    def fingerprint(self) -> str:
        """Hash the tower's weights, make-up and preprocessing, as they are now."""
        return hash_weights(self, f"{self!r}{self.preprocessing!r}")

    def resize(self, size: int) -> None:
        """Take images of `size` pixels a side from now on."""
        if size != self.preprocessing.size:
            self._resample(size)
            self.preprocessing = replace(self.preprocessing, size=size)

    def _resample(self, size: int) -> None:
        raise NotImplementedError


def _grid_for(size: int, patch: int) -> int:
    nearest = max(round(size / patch), 1) * patch
    require(size == nearest, "backbone.image_size", size, f"a multiple of {patch}, as {nearest}")
    return size // patch


class OpenClipImageTower(ImageTower):
    def __init__(self, visual: Any, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.inner, self.preprocessing = visual, preprocessing
        self.blocks = nn.ModuleList(OpenClipBlock(block) for block in visual.transformer.resblocks)
        self.width, self.feature_width = visual.proj.shape
        self.grid, self.prefix_tokens = visual.grid_size[0], 1

    @property
    def pooled_tokens(self) -> slice:
        class_token_only = self.inner.attn_pool is None and self.inner.pool_type == "tok"
        return slice(1) if class_token_only else slice(None)

    def embed(self, pixels: Tensor) -> Tensor:
        return self.inner._embeds(pixels)

    def summarise(self, x: Tensor) -> Tensor:
        return self.inner._pool(x)[0]

    def norm(self, x: Tensor) -> Tensor:
        return self.inner.ln_post(x)

    def project(self, x: Tensor) -> Tensor:
        return x @ self.inner.proj

    def projection_parameters(self) -> list[nn.Parameter]:
        return [self.inner.proj]

    def _resample(self, size: int) -> None:
        from timm.layers import resample_abs_pos_embed

        self.grid = _grid_for(size, self.inner.patch_size[0])
        positions = resample_abs_pos_embed(self.inner.positional_embedding[None], [self.grid] * 2)
        self.inner.positional_embedding = nn.Parameter(positions[0].detach())


class TimmImageTower(ImageTower):
    def __init__(self, vit: Any, preprocessing: Preprocessing, head: nn.Module | None = None):
        super().__init__()
        self.inner, self.preprocessing = vit, preprocessing
        self.head = head or nn.Identity()
        self.blocks = nn.ModuleList(TimmBlock(block) for block in vit.blocks)
        self.width = vit.embed_dim
        with torch.no_grad():
            self.feature_width = self.project(torch.zeros(1, self.width)).shape[1]
        self.grid, self.prefix_tokens = vit.patch_embed.grid_size[0], vit.num_prefix_tokens

    def embed(self, pixels: Tensor) -> Tensor:
        return self.inner.norm_pre(self.inner._pos_embed(self.inner.patch_embed(pixels)))

    def summarise(self, x: Tensor) -> Tensor:
        return self.inner.forward_head(self.norm(x), pre_logits=True)

    def norm(self, x: Tensor) -> Tensor:
        return self.inner.norm(x)

    def project(self, x: Tensor) -> Tensor:
        return self.head(self.inner.head(x))

    def projection_parameters(self) -> list[nn.Parameter]:
        return [*self.inner.head.parameters(), *self.head.parameters()]

    def _resample(self, size: int) -> None:
        self.grid = _grid_for(size, self.inner.patch_embed.patch_size[0])
        self.inner.set_input_size(img_size=(size, size))

"""The image side: an attribute stream and an object stream, which the upper blocks join."""

from typing import Any

import torch
from torch import Tensor, nn

from czsl_bench.api import SITES, Backbone, Block, Depth, ImageTower, require
from czsl_bench.methods.caila.adapters import MIXTURE, PRIMITIVES, ConceptAdapters, layer_norms
from czsl_bench.methods.caila.config import CAILAConfig
from czsl_bench.methods.parts.recompute import block_runner

_EMBEDDING_NORMS = ("ln_pre", "norm_pre", "patch_embed.norm")  # in open_clip and in timm


class ImageSide(nn.Module):
    def __init__(self, tower: ImageTower, config: CAILAConfig) -> None:
        super().__init__()
        depth = len(tower.blocks)
        adapted = config.adapted_blocks or depth
        mixed = config.mixture_blocks or max(adapted // 2, 1)
        require(adapted <= depth, "method.adapted_blocks", adapted, f"at most the tower's {depth}")
        require(mixed <= adapted, "method.mixture_blocks", mixed, f"at most the {adapted} adapted")
        self.lower = range(depth - adapted, depth - mixed)
        self.upper = range(depth - mixed, depth)  # the mixture blocks; the first is F
        self.frozen_depth: Depth = self.lower.start or "pixels"

        self.adapters: Any = nn.ModuleDict()
        for index in (*self.lower, *self.upper):
            concepts = (*PRIMITIVES, MIXTURE) if index in self.upper else PRIMITIVES
            for site in SITES:
                self.adapters[f"{index}_{site}"] = ConceptAdapters(
                    concepts, tower.width, tower.blocks[index].activation, config
                )

        for name, norm in layer_norms(tower).items():
            norm.requires_grad_(adapted == depth or not name.endswith(_EMBEDDING_NORMS))
        tower.blocks[: self.lower.start].requires_grad_(False)
        for param in tower.projection_parameters():
            param.requires_grad_(True)
        self.projection: nn.Module = nn.Identity()
        if not tower.projection_parameters():  # SigLIP has none to train
            self.projection = nn.Linear(tower.feature_width, tower.feature_width, bias=False)
            nn.init.eye_(self.projection.weight)

    def stream(self, backbone: Backbone, images: Tensor, concept: str) -> Tensor:
        """Return a primitive's states as they enter block F: [B, M, width]."""
        x = backbone.image.trunk(images, 0) if self.frozen_depth == "pixels" else images
        return self._run_blocks(backbone, self.lower, x, concept)

    def primitive_feature(self, backbone: Backbone, stream: Tensor, concept: str) -> Tensor:
        """Return f_a or f_o: [B, E]."""
        x = self._run_blocks(backbone, self.upper, stream, concept)
        return self.projection(backbone.image.pool(x))

    def pair_feature(self, backbone: Backbone, attr_stream: Tensor, obj_stream: Tensor) -> Tensor:
        """Return f_c: [B, E]."""
        tower, joined = backbone.image, torch.cat([attr_stream, obj_stream], dim=1)  # [B, 2M, D]
        first, second = self._run_blocks(backbone, self.upper, joined, MIXTURE).chunk(2, dim=1)
        if tower.prefix_tokens:  # the two class tokens are averaged ahead of the final norm
            return self.projection(tower.pool((first + second) / 2))
        return self.projection((tower.pool(first) + tower.pool(second)) / 2)

    def _run_blocks(self, backbone: Backbone, blocks: range, x: Tensor, concept: str) -> Tensor:
        # The whole step's passes are counted, so that all or none of them checkpoint. A mixture
        # pass counts as two, because it has twice the tokens.
        passes = 2 * len(self.lower) + 4 * len(self.upper)
        memory = backbone.compute.budget.image_tower_without_heads
        run = block_runner(x[:, : backbone.image.num_tokens], passes, memory)
        for index in blocks:
            x = run(self._block, backbone.image.blocks[index], index, x, concept)
        return x

    def _block(self, block: Block, index: int, x: Tensor, concept: str) -> Tensor:
        for site in SITES:
            x = x + self.adapters[f"{index}_{site}"](getattr(block, site)(x), concept)
        return x

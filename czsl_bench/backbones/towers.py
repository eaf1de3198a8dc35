"""A backbone: an image tower, usually a text tower, and the scale of their logits."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from czsl_bench.backbones.blocks import SITES
from czsl_bench.backbones.image import ImageTower
from czsl_bench.backbones.text import TextTower
from czsl_bench.errors import ConfigError
from czsl_bench.runtime.hardware import Compute, full_precision

STAND_IN_TEXT = "siglip-b16"  # reads names for a backbone that has no text tower


def assert_same_features(ours: Tensor, stock: Tensor) -> None:
    """Raise unless a tower's output is that of the library's model, up to rounding."""
    torch.testing.assert_close(ours, stock, rtol=0, atol=1e-3 * float(stock.abs().max()))


class Backbone(nn.Module):
    """Frozen when a method gets it; the method unfreezes what it tunes."""

    def __init__(
        self,
        image: ImageTower,
        text: TextTower | None,
        logit_scale: float = 1.0,
        *,
        pretrained: bool = True,
    ) -> None:
        super().__init__()
        self.image, self.text_tower = image, text
        self.logit_scale, self.pretrained = logit_scale, pretrained
        # `load_backbone` sets these three.
        self.name, self.compute, self.weights_hash = type(self).__name__, Compute(), ""
        # If there is no text tower, `load_backbone` sets this to load the one of STAND_IN_TEXT.
        self.load_name_reader: Callable[[], TextTower] | None = None

    @property
    def text(self) -> TextTower:
        if self.text_tower is None:
            raise ConfigError(
                f"Backbone {self.name!r} has no text tower, and this method needs one. "
                "Choose a CLIP or SigLIP backbone, such as --backbone siglip-b16."
            )
        return self.text_tower

    def place(self, compute: Compute) -> Self:
        """Move to the run's device, and adopt its precision and memory budget."""
        self.use(compute)
        return self.to(compute.device)

    def use(self, compute: Compute) -> None:
        """Adopt another precision or memory budget, on the same device."""
        self.compute = compute
        if self.text_tower is not None:
            self.text_tower.compute = compute

    def compile_blocks(self) -> None:
        """Compile each half of a block with torch.compile. A tower's blocks share one kernel."""
        options: dict[str, Any] = {"fallback_random": True}  # dropout draws the same masks
        text_blocks = [] if self.text_tower is None else self.text_tower.blocks
        for block in (*self.image.blocks, *text_blocks):
            for site in SITES:
                setattr(
                    block, site, torch.compile(getattr(block, site), dynamic=True, options=options)
                )

    def train(self, mode: bool = True) -> Self:
        """Keep frozen parts in evaluation mode, so that their BatchNorm statistics stay put."""
        for module in self.modules():
            module.training = mode and any(p.requires_grad for p in module.parameters())
        return self

    @property
    def name_reader(self) -> str:
        """The backbone whose text tower `name_vectors` uses."""
        return self.name if self.text_tower is not None else STAND_IN_TEXT

    def name_vectors(self, names: Sequence[str]) -> Tensor:
        """Return each name's text feature [N, E], in float32 on the CPU."""
        text = self.load_name_reader() if self.load_name_reader else self.text
        with torch.no_grad(), full_precision(self.compute.device):
            return text(text.pieces(names)).cpu()

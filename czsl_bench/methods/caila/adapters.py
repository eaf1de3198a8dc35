"""The concept adapters that follow one sublayer of a block, and their mixture."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from czsl_bench.methods.caila.config import CAILAConfig
from czsl_bench.methods.parts.adapters import Bottleneck

PRIMITIVES = ("attr", "obj")
MIXTURE = "mixture"


class ConceptAdapters(nn.Module):
    """One bottleneck for each concept."""

    def __init__(
        self, concepts: Sequence[str], width: int, activation: nn.Module, config: CAILAConfig
    ) -> None:
        super().__init__()
        hidden = max(width // config.bottleneck_ratio, 1)
        self.of: Any = nn.ModuleDict(
            {
                concept: Bottleneck(width, hidden, activation, start_at_zero=config.start_at_zero)
                for concept in concepts
            }
        )

    def forward(self, h: Tensor, concept: str) -> Tensor:
        """Return h + g(h) for a sublayer's output h."""
        return h + (self.mix(h) if concept == MIXTURE else self.of[concept](h))

    def mix(self, h: Tensor) -> Tensor:
        """Average the three adapters twice: in the bottleneck, and at the output."""
        attr, obj, mixture = (self.of[concept] for concept in (*PRIMITIVES, MIXTURE))
        z_attr, z_obj = attr.hidden(h), obj.hidden(h)
        z_mean = (z_attr + z_obj + mixture.hidden(h)) / 3
        return (attr.up(z_attr) + obj.up(z_obj) + mixture.up(z_mean)) / 3


def layer_norms(tower: nn.Module) -> dict[str, nn.Module]:
    """Return a tower's LayerNorms by name."""
    return {name: part for name, part in tower.named_modules() if isinstance(part, nn.LayerNorm)}

"""Low-rank adaptation (Hu et al., 2022) of a tower's attention projections."""

from collections.abc import Iterable, Sequence

from torch import Tensor, nn

from czsl_bench.api import Block, require


class LoRA(nn.Module):
    """The update (α / r)·B·A·drop(x) of a square projection. B starts at zero."""

    def __init__(
        self, width: int, rank: int, alpha: float | None = None, dropout: float = 0.0
    ) -> None:
        super().__init__()
        require(rank >= 1, "rank", rank, "1 or more")
        self.down = nn.Linear(width, rank, bias=False)  # A
        self.up = nn.Linear(rank, width, bias=False)  # B
        nn.init.zeros_(self.up.weight)
        self.dropout = nn.Dropout(dropout)
        self.scale = 1.0 if alpha is None else alpha / rank

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * self.up(self.down(self.dropout(x)))


def add_lora(
    blocks: Iterable[Block],
    width: int,
    rank: int,
    projections: Sequence[str] = ("q", "v"),
    alpha: float | None = None,
    dropout: float = 0.0,
) -> nn.ModuleList:
    """Adapt some projections of each block. Keep what it returns as an attribute of the method."""
    layers = nn.ModuleList()
    for block in blocks:
        updates = {name: LoRA(width, rank, alpha, dropout) for name in projections}
        for name, update in updates.items():
            block.adapt_projection(name, update)
        layers.append(nn.ModuleDict(updates))
    return layers

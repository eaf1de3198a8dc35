"""The layers of DFSP's fusion module. All are batch-first, so the images of a batch never mix."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from czsl_bench.methods.parts.attention import Attention, FeedForward, QuickGELU
from czsl_bench.methods.parts.recompute import runner

BLOCK_BYTES = 4 * 24  # bytes that a block saves for backward, for each value of its input


def in_chunks(
    run: Callable[[Tensor], Tensor], rows: Tensor, row_bytes: int, memory: int, dim: int = 0
) -> Tensor:
    """Apply `run` to chunks of `rows` that fit in `memory`, and concatenate along `dim`."""
    chunks = rows.split(max(memory // row_bytes, 1))
    call = runner(recompute=len(chunks) > 1)
    return torch.cat([call(run, chunk) for chunk in chunks], dim)


class FusionBlock(nn.Module):
    """Pre-norm attention and an MLP, each with a residual connection."""

    def __init__(self, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width), Attention(width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), FeedForward(width, QuickGELU(), dropout))
        # Start as nn.MultiheadAttention does: Xavier over one [3D, D] matrix, and zero biases.
        for layer in (self.attention.query, self.attention.key, self.attention.value):
            nn.init.xavier_uniform_(layer.weight, gain=0.5**0.5)
        for layer in (self.attention.query, self.attention.value, self.attention.output):
            nn.init.zeros_(layer.bias)

    def update(self, x: Tensor, memory: Tensor) -> Tensor:
        x = x + self.attention(self.norm(x), memory)
        return x + self.mlp(x)


class Cross(FusionBlock):
    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.memory_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Return x [B, Q, D] after cross-attention over y [B or 1, L, D]."""
        return self.update(x, self.memory_norm(y))


class Self(FusionBlock):
    def forward(self, x: Tensor, at: int | None = None) -> Tensor:
        """Return x [B, L, D] after unmasked self-attention, or only position `at`: [B, D]."""
        if at is None:
            return self.update(x, self.norm(x))
        return self.update(x[:, at, None], self.norm(x))[:, 0]


class Memory(nn.Module):
    """Maps one modality's tokens [B, L, D] to the other's length and width: [B, L', D']."""

    def __init__(self, source: tuple[int, int], target: tuple[int, int], dropout: float) -> None:
        super().__init__()
        self.channels = nn.Linear(source[1], target[1])
        # The release has a bias here. It adds one constant to all channels of a token, which
        # Cross's LayerNorm cancels whenever dropout is off.
        self.tokens = nn.Linear(source[0], target[0], bias=False)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.tokens(self.channels(x).mT).mT).float()

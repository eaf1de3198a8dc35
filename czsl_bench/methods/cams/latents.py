"""The layer that fills the latents from the tower, and the branches that read them."""

import torch
from torch import Tensor, nn

from czsl_bench.methods.parts.attention import Attention, FeedForward, QuickGELU, heads_for
from czsl_bench.methods.parts.fusion import Self


class GatedReader(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = Attention(width, heads_for(width, 16), qkv_bias=False, dropout=dropout)
        self.query_gate, self.result_gate = nn.Linear(width, width), nn.Linear(width, width)
        self.feed = FeedForward(width, QuickGELU(), dropout)

    def forward(self, latents: Tensor, tokens: Tensor) -> Tensor:
        """Return the latents U [B, N, w] after they have read a block's output [B, M, w]."""
        queries = self.attention.query(self.norm(latents))
        result = self.attention.mix(queries, *self.attention.memory(self.norm(tokens)))
        gate = (self.query_gate(queries) * self.result_gate(result)).sigmoid()
        latents = latents + self.attention.output(gate * result)
        return latents + self.feed(self.feed_norm(latents))


class Branches(nn.Module):
    """A transformer block and a projection each, for the pair, the attribute and the object."""

    def __init__(self, width: int, out_width: int, dropout: float) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            Self(width, dropout, heads=heads_for(width, 8), attention_dropout=dropout)
            for _ in range(3)
        )
        self.norm = nn.LayerNorm(width)
        self.projections = nn.Parameter(width**-0.5 * torch.randn(3, width, out_width))

    def forward(self, latents: Tensor) -> Tensor:
        """Return f_c, f_a and f_o as [3, B, E]."""
        means = torch.stack([block(latents).mean(dim=1) for block in self.blocks])
        return self.norm(means) @ self.projections

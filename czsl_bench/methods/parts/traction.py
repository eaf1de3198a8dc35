"""Cross-modal traction, which pulls each text feature toward the image being scored."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from czsl_bench.api import Compute, cosine
from czsl_bench.methods.parts.attention import Attention, FeedForward, QuickGELU
from czsl_bench.methods.parts.recompute import has_active_dropout, in_chunks

_HELD_PER_QUERY = 32  # activations that a layer holds, as a multiple of its queries' size
_BRANCHES = 3  # the pair, attribute and object branches share the memory budget


class TractionLayer(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.attention, self.norm = Attention(width, qkv_bias=False), nn.LayerNorm(width)
        self.feed, self.dropout = FeedForward(width, QuickGELU(), dropout), nn.Dropout(dropout)

    def forward(self, q: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        q = q + self.dropout(self.attention.attend(q, keys, values))
        return q + self.dropout(self.feed(self.norm(q)))


def pulled_cosine(
    v: Tensor,
    t: Tensor,
    layers: Sequence[TractionLayer],
    patches: Sequence[Tensor],
    strengths: Sequence[Tensor | None],
    compute: Compute,
) -> Tensor:
    """Return cos(v, t + Σ λ_i⊙q_i) [B, C], from v [B, E] and unit t [C, E].

    Layer i reads `patches[i]` [B, L, E] and turns q_{i-1} into q_i, where q_0 is t. A strength λ_i
    of None leaves q_i out of the sum. Each image has its own q for every candidate. Candidates are
    independent of one another, so they are computed in chunks.
    """
    with compute.autocast():
        memories = [layer.attention.memory(y) for layer, y in zip(layers, patches, strict=True)]

    def of_chunk(t: Tensor) -> Tensor:
        pulled, q = t, t.expand(len(v), -1, -1)  # [B, C, E]
        for layer, memory, strength in zip(layers, memories, strengths, strict=True):
            with compute.autocast():
                q = layer(q, *memory)
            if strength is not None:
                pulled = pulled + strength * q
        return cosine(v, pulled)

    weights = layers[0].attention.heads * patches[0].shape[1]
    held_layers = len(layers) if torch.is_grad_enabled() else 1
    per_candidate = len(v) * held_layers * (_HELD_PER_QUERY * t.shape[1] + weights) * 4
    memory, dropout = compute.budget.head(among=_BRANCHES), has_active_dropout(*layers)
    return in_chunks(of_chunk, t, per_candidate, memory, dropout=dropout, dim=1)


class Traction(nn.Module):
    """Troika's form: all layers read the same patches, and the last one's output pulls."""

    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(TractionLayer(width, dropout) for _ in range(layers))
        self.strength = nn.Parameter(torch.full((width,), 0.1))  # λ

    def forward(self, v: Tensor, patches: Tensor, t: Tensor, compute: Compute) -> Tensor:
        count = len(self.layers)
        strengths = [None] * (count - 1) + [self.strength]
        return pulled_cosine(v, t, self.layers, [patches] * count, strengths, compute)

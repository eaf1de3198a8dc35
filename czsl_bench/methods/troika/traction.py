"""Cross-modal traction, which pulls each text feature toward the image being scored."""

from typing import Any

import torch
from torch import Tensor, nn

from czsl_bench.api import Compute, cosine
from czsl_bench.methods.parts.attention import Attention, FeedForward, QuickGELU
from czsl_bench.methods.parts.recompute import runner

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


class Traction(nn.Module):
    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(TractionLayer(width, dropout) for _ in range(layers))
        self.strength = nn.Parameter(torch.full((width,), 0.1))  # λ

    def forward(self, v: Tensor, patches: Tensor, t: Tensor, compute: Compute) -> Tensor:
        """Return cos(v, t + λ⊙q) [B, C], from v [B, E], patches [B, L, E] and unit t [C, E].

        Each image has its own q for every candidate. Candidates are independent of one another, so
        they are computed in chunks.
        """
        with compute.autocast():
            memories = [layer.attention.memory(patches) for layer in self.layers]

        def pulled_cosine(t: Tensor) -> Tensor:
            q = t.expand(len(v), -1, -1)  # [B, C, E]
            with compute.autocast():
                for layer, memory in zip(self.layers, memories, strict=True):
                    q = layer(q, *memory)
            return cosine(v, t + self.strength * q)

        weights = self.layers[0].attention.heads * patches.shape[1]
        held_layers = len(self.layers) if torch.is_grad_enabled() else 1
        per_candidate = len(v) * held_layers * (_HELD_PER_QUERY * t.shape[1] + weights) * 4
        chunks = t.split(max(compute.budget.head(among=_BRANCHES) // per_candidate, 1))
        run = runner(recompute=len(chunks) > 1)
        return torch.cat([run(pulled_cosine, chunk) for chunk in chunks], dim=1)

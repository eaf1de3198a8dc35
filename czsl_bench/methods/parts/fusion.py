"""DFSP's transformer blocks. They are batch-first, so the images of a batch never mix."""

from torch import Tensor, nn

from czsl_bench.methods.parts.attention import Attention, FeedForward, QuickGELU


class FusionBlock(nn.Module):
    """Pre-norm attention and an MLP, each with a residual connection."""

    def __init__(
        self,
        width: int,
        dropout: float = 0.0,
        *,
        heads: int | None = None,
        attention_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = Attention(width, heads, dropout=attention_dropout)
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
    def __init__(
        self, width: int, *, heads: int | None = None, attention_dropout: float = 0.0
    ) -> None:
        super().__init__(width, heads=heads, attention_dropout=attention_dropout)
        self.memory_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Return x [B, Q, D] after cross-attention over y [B or 1, L, D]."""
        return self.update(x, self.memory_norm(y))

    def weights(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the attention weights of `forward`, averaged over the heads: [B, Q, L]."""
        keys = self.attention.split_heads(self.attention.key(self.memory_norm(y)))
        return self.attention.weights(self.norm(x), keys).mean(dim=1)


class Self(FusionBlock):
    def forward(self, x: Tensor, at: int | None = None) -> Tensor:
        """Return x [B, L, D] after unmasked self-attention, or only position `at`: [B, D]."""
        if at is None:
            return self.update(x, self.norm(x))
        return self.update(x[:, at, None], self.norm(x))[:, 0]

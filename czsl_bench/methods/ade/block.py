"""The attention block of one concept: the pair, the attribute or the object."""

from typing import NamedTuple

from torch import Tensor, nn

from czsl_bench.methods.parts.attention import Attention, FeedForward


class Projections(NamedTuple):
    """An image's normalised tokens, keys and values, which are reused for each partner image."""

    class_token: Tensor  # [B, 1, D]
    normed: Tensor  # [B, L, D]
    keys: Tensor  # [B, heads, L, D / heads]
    values: Tensor


class ConceptBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = Attention(width, heads, qkv_bias=False)
        self.feed = FeedForward(width, nn.GELU())
        self.norm_in, self.norm_feed, self.norm_out = (nn.LayerNorm(width) for _ in range(3))

    def project(self, tokens: Tensor) -> Projections:
        """Normalise and project tokens [B, L, D], of which the first is the class token."""
        normed = self.norm_in(tokens)
        return Projections(tokens[:, :1], normed, *self.attention.memory(normed))

    def forward(self, x: Projections, y: Projections) -> Tensor:
        """Return B(x, y) [B, D]: x's class token after it attends to y. Patches are not updated."""
        u = x.class_token + self.attention.attend(x.normed[:, :1], y.keys, y.values)
        return self.norm_out(u + self.feed(self.norm_feed(u)))[:, 0]

    def attention_map(self, x: Projections, y: Projections) -> Tensor:
        """Return how x's tokens attend to y's, summed over the heads: [B, L, L], in float32."""
        return self.attention.weights(x.normed, y.keys).sum(dim=1)

"""The attention block of one concept: the pair, the attribute or the object."""

from typing import NamedTuple

from torch import Tensor, nn

from czsl_bench.methods.parts.attention import Attention, FeedForward


class Reading(NamedTuple):
    """What a block computes of each image by itself, once for all of the image's partners."""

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

    def read(self, tokens: Tensor) -> Reading:
        """Take tokens [B, L, D], the class token first."""
        normed = self.norm_in(tokens)
        return Reading(tokens[:, :1], normed, *self.attention.memory(normed))

    def forward(self, x: Reading, y: Reading) -> Tensor:
        """Return B(x, y) [B, D]. It is x's class token, so no other token needs an update."""
        u = x.class_token + self.attention.attend(x.normed[:, :1], y.keys, y.values)
        return self.norm_out(u + self.feed(self.norm_feed(u)))[:, 0]

    def attention_map(self, x: Reading, y: Reading) -> Tensor:
        """Return how x's tokens attend to y's, summed over the heads: [B, L, L], in float32."""
        queries = self.attention.split_heads(self.attention.query(x.normed))
        logits = (queries * queries.shape[-1] ** -0.5) @ y.keys.mT
        return logits.float().softmax(dim=-1).sum(dim=1)

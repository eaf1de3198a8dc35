"""Batch-first multi-head attention, and the feed-forward layer that follows it."""

from torch import Tensor, nn

from czsl_bench.api import fused_attention


def heads_for(width: int, preferred: int | None = None) -> int:
    """Return `preferred` if it divides `width`, or else about one head for 64 channels."""
    if preferred and width % preferred == 0:
        return preferred
    return next(heads for heads in range(max(width // 64, 1), 0, -1) if width % heads == 0)


class Attention(nn.Module):
    """Attention with queries from x [B, Q, D], and keys and values from y [B, L, D]."""

    def __init__(
        self, width: int, heads: int | None = None, *, qkv_bias: bool = True, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.dropout = dropout  # on the attention weights
        self.heads = heads or heads_for(width)
        self.query, self.key, self.value = (nn.Linear(width, width, qkv_bias) for _ in range(3))
        # A key bias adds one constant to all logits of a query, which the softmax cancels.
        self.key.register_parameter("bias", None)
        self.output = nn.Linear(width, width)

    def split_heads(self, x: Tensor) -> Tensor:
        """[B, L, D] -> [B, heads, L, D / heads]"""
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def memory(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Return the keys and values of y, for `attend` to use any number of times."""
        return self.split_heads(self.key(y)), self.split_heads(self.value(y))

    def mix(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Return the heads' results side by side [B, Q, D], for projected queries [B, Q, D].

        Keys and values with a batch size of 1 are broadcast over the queries' batch.
        """
        queries = self.split_heads(queries)
        keys, values = (
            m.to(queries.dtype).expand(len(queries), -1, -1, -1) for m in (keys, values)
        )
        mixed = fused_attention(queries, keys, values, dropout_p=self.dropout * self.training)
        return mixed.transpose(1, 2).flatten(2)

    def attend(self, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return self.output(self.mix(self.query(x), keys, values))

    def weights(self, x: Tensor, keys: Tensor) -> Tensor:
        """Return how x attends to the keys: [B, heads, Q, L], in float32."""
        queries = self.split_heads(self.query(x))
        logits = (queries * queries.shape[-1] ** -0.5) @ keys.mT
        return logits.float().softmax(dim=-1)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.attend(x, *self.memory(y))


class FeedForward(nn.Module):
    """D -> 4D -> D, with dropout after the activation."""

    def __init__(self, width: int, activation: nn.Module, dropout: float = 0.0) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.activation, self.dropout = activation, nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.dropout(self.activation(self.up(x))))


class QuickGELU(nn.Module):
    """The activation of OpenAI's CLIP. DFSP and Troika also use it in their own layers."""

    def forward(self, x: Tensor) -> Tensor:
        return x * (1.702 * x).sigmoid()

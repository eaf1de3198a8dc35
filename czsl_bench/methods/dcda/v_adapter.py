"""The V-Adapter, which refines an image by what it shares with two others."""

from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import full_precision, single_query_attention
from czsl_bench.methods.parts.adapters import zero
from czsl_bench.methods.parts.attention import Attention, FeedForward
from czsl_bench.methods.parts.recompute import Runner


def standardised(x: Tensor) -> Tensor:
    """Return LayerNorm without its gain and bias, which all uses of a stream can share."""
    return F.layer_norm(x, x.shape[-1:])


class CrossAttention(nn.Module):
    """X(q, kv), over the tokens of one image. No skip from q: it belongs to the other image."""

    def __init__(self, width: int, across_batch: bool = False) -> None:
        super().__init__()
        self.across_batch = across_batch
        self.query_norm, self.memory_norm, self.feed_norm = (nn.LayerNorm(width) for _ in range(3))
        self.attention, self.feed = Attention(width), FeedForward(width, nn.GELU())
        zero(self.attention.output, self.feed.down)

    def forward(self, q: Tensor, kv: Tensor) -> Tensor:
        """Take standardised tokens. q may hold only the first ones, if pooling reads no others."""
        if self.across_batch:
            z = self._attend(q.transpose(0, 1), kv[:, : q.shape[1]].transpose(0, 1)).transpose(0, 1)
        else:
            z = self._attend(q, kv)
        return z + self.feed(self.feed_norm(z.float()))

    def _attend(self, q: Tensor, kv: Tensor) -> Tensor:
        attention = self.attention
        queries = F.linear(q, *_folded(self.query_norm, attention.query))
        to_key, _ = _folded(self.memory_norm, attention.key)  # the softmax cancels its bias
        to_value, value_bias = _folded(self.memory_norm, attention.value)
        if q.shape[1] == 1:
            mixed = single_query_attention(
                queries, kv, to_key, to_value, value_bias, attention.heads
            )
        else:
            keys, values = F.linear(kv, to_key), F.linear(kv, to_value, value_bias)
            mixed = attention.mix(queries, *map(attention.split_heads, (keys, values)))
        return attention.output(mixed)


def _folded(norm: nn.LayerNorm, layer: nn.Linear) -> tuple[Tensor, Tensor]:
    """Return the weight and bias that map `standardised(x)` to `layer(norm(x))`.

    The norm then trains without a gradient for each token, which cached tokens don't need.
    """
    with full_precision(layer.weight.device):
        return layer.weight * norm.weight, F.linear(norm.bias, layer.weight, layer.bias)


class VAdapter(nn.Module):
    """Takes [H, H_a, H_o], or [H] as its own auxiliary."""

    def __init__(self, width: int, across_batch: bool = False) -> None:
        super().__init__()
        self.for_attr = CrossAttention(width, across_batch)  # X_A
        self.for_obj = CrossAttention(width, across_batch)  # X_O

    def refine_target(
        self, streams: list[Tensor], run: Runner, tokens: slice
    ) -> tuple[Tensor, Tensor]:
        """Return H→A and H→O at `tokens`."""
        return self._from_auxiliaries(list(map(standardised, streams)), run, tokens)

    def forward(self, streams: list[Tensor], run: Runner) -> list[Tensor]:
        normed = list(map(standardised, streams))
        to_attr, to_obj = self._from_auxiliaries(normed, run, slice(None))
        auxiliaries = zip(streams[1:], normed[1:], (self.for_attr, self.for_obj), strict=False)
        return [
            streams[0] + to_attr + to_obj,
            *(stream + run(cross, normed[0], kv) for stream, kv, cross in auxiliaries),
        ]

    def _from_auxiliaries(
        self, normed: list[Tensor], run: Runner, tokens: slice
    ) -> tuple[Tensor, Tensor]:
        target, same_attr, same_obj = normed if len(normed) == 3 else normed * 3
        to_attr = run(self.for_attr, same_attr[:, tokens], target)
        return to_attr, run(self.for_obj, same_obj[:, tokens], target)

"""Transformer blocks as two halves, between which a method can put its adapters."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.config import require_choice
from czsl_bench.errors import ConfigError
from czsl_bench.runtime.hardware import full_precision

Site = Literal["attend", "feed"]
SITES: tuple[Site, Site] = ("attend", "feed")
PROJECTIONS = ("q", "k", "v", "output")  # of a block's attention
Update = Callable[[Tensor], Tensor]

_MOST_PLAIN_KEYS = 300  # with more, the attention weights take more memory than the kernel saves


def fused_attention(q: Tensor, k: Tensor, v: Tensor, **masking: Any) -> Tensor:
    """Attend over [B, heads, L, D], by the path that has the fastest backward pass.

    The CPU kernel's backward is twice as fast in float32 as in bfloat16, and plain products in
    bfloat16 are twice as fast again.
    """
    if q.device.type != "cpu" or not (q.requires_grad or k.requires_grad):
        return F.scaled_dot_product_attention(q, k, v, **masking)
    is_plain = not any(isinstance(value, Tensor) or value for value in masking.values())
    if is_plain and q.dtype == torch.bfloat16 and k.shape[-2] <= _MOST_PLAIN_KEYS:
        return ((q * q.shape[-1] ** -0.5) @ k.contiguous().mT).softmax(dim=-1) @ v
    with full_precision(q.device):
        mixed = F.scaled_dot_product_attention(q.float(), k.float(), v.float(), **masking)
    return mixed.to(q.dtype)


def single_query_attention(
    query: Tensor, x: Tensor, to_key: Tensor, to_value: Tensor, value_bias: Tensor, heads: int
) -> Tensor:
    """Attend from a projected query [B, 1, D] over tokens x [B, L, D], in float32.

    The weights [D, D] of the keys and values are applied to the query and to the result, and not
    to each token. The keys need no bias, since the softmax cancels it.
    """
    to_key, to_value = (weight.unflatten(0, (heads, -1)) for weight in (to_key, to_value))
    with full_precision(x.device):
        queries = query.float().reshape(len(x), heads, -1) * to_key.shape[1] ** -0.5
        logits = torch.einsum("bhc,hcd->bhd", queries, to_key) @ x.mT  # [B, heads, L]
        mixed = torch.einsum("bhd,hcd->bhc", logits.softmax(dim=-1) @ x, to_value)
    return mixed.flatten(1)[:, None] + value_bias


class Block(nn.Module):
    """A pre-norm block on [B, L, D]. Each half returns what it adds, without the skip."""

    is_adapted = False

    def adapt_projection(self, projection: str, update: Update) -> None:
        """Add `update(x)` to the "q", "k", "v" or "output" projection of x [..., D].

        The block does not register `update`. Keep it as a submodule of your method, to train it.
        """
        raise ConfigError(
            f"The projections of {type(self).__name__} can't be adapted. Choose a CLIP, SigLIP "
            "or ViT backbone."
        )

    def attend(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def attend_at(self, x: Tensor, tokens: slice) -> Tensor:
        """Return `attend(x)[:, tokens]`, with less work where the block allows it."""
        return self.attend(x)[:, tokens]

    def feed(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attend(x)
        return x + self.feed(x)


class _AdaptableBlock(Block):
    """Wraps a library's block, in which q, k and v come side by side from one linear layer."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.inner = block
        self._updates: dict[str, list[Update]] = {name: [] for name in PROJECTIONS}

    def adapt_projection(self, projection: str, update: Update) -> None:
        require_choice("projection", projection, PROJECTIONS)
        self._updates[projection].append(update)
        self.is_adapted = True

    def _updated(self, projection: str, x: Tensor, projected: Tensor) -> Tensor:
        for update in self._updates[projection]:
            projected = projected + update(x).to(projected.dtype)
        return projected

    def _updated_qkv(self, x: Tensor, qkv: Tensor) -> Tensor:
        if not self.is_adapted:
            return qkv
        parts = zip("qkv", qkv.chunk(3, dim=-1), strict=True)
        return torch.cat([self._updated(name, x, part) for name, part in parts], dim=-1)


class TimmBlock(_AdaptableBlock):
    def __init__(self, block: Any) -> None:
        super().__init__(block)
        self.activation = block.mlp.act

    def adapt_projection(self, projection: str, update: Update) -> None:
        if not self.is_adapted:
            self.inner.attn.qkv.register_forward_hook(self._after_qkv)
            self.inner.attn.proj.register_forward_hook(self._after_output)
        super().adapt_projection(projection, update)

    def _after_qkv(self, layer: nn.Module, inputs: tuple[Tensor], qkv: Tensor) -> Tensor:
        return self._updated_qkv(inputs[0], qkv)

    def _after_output(self, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return self._updated("output", inputs[0], output)

    def attend(self, x: Tensor) -> Tensor:
        return self.inner.ls1(self.inner.attn(self.inner.norm1(x)))

    def feed(self, x: Tensor) -> Tensor:
        return self.inner.ls2(self.inner.mlp(self.inner.norm2(x)))


class OpenClipBlock(_AdaptableBlock):
    """Exposes attention's three stages too, so that prompts can share the first and last."""

    def __init__(self, block: Any, causal: bool = False) -> None:
        super().__init__(block)
        self.causal = causal
        self.activation = block.mlp.gelu

    def attend(self, x: Tensor) -> Tensor:
        return self.output(self.mix(*self.qkv(x).chunk(3, dim=-1), causal=self.causal))

    def attend_at(self, x: Tensor, tokens: slice) -> Tensor:
        if tokens != slice(1) or self.causal or self.is_adapted:
            return super().attend_at(x, tokens)
        attention, x = self.inner.attn, self.inner.ln_1(x)
        to_query, to_key, to_value = attention.in_proj_weight.chunk(3)
        query_bias, _, value_bias = attention.in_proj_bias.chunk(3)
        query = F.linear(x[:, tokens], to_query, query_bias)
        mixed = single_query_attention(query, x, to_key, to_value, value_bias, attention.num_heads)
        return self.output(mixed)

    def feed(self, x: Tensor) -> Tensor:
        return self.inner.ls_2(self.inner.mlp(self.inner.ln_2(x)))

    def qkv(self, x: Tensor) -> Tensor:
        """Return each token's query, key and value, side by side: [..., 3D]."""
        attention, x = self.inner.attn, self.inner.ln_1(x)
        return self._updated_qkv(x, F.linear(x, attention.in_proj_weight, attention.in_proj_bias))

    def mix(
        self, q: Tensor, k: Tensor, v: Tensor, *, causal: bool = False, keep: Tensor | None = None
    ) -> Tensor:
        """Attend from q [B, Q, D] over k and v [B, L, D]; `keep` [B, Q, L] marks the visible."""
        heads = self.inner.attn.num_heads
        q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (q, k, v))
        mask = None if keep is None else keep[:, None]
        mixed = fused_attention(q, k, v, attn_mask=mask, is_causal=causal)
        return mixed.transpose(1, 2).flatten(2)

    def output(self, mixed: Tensor) -> Tensor:
        return self.inner.ls_1(self._updated("output", mixed, self.inner.attn.out_proj(mixed)))

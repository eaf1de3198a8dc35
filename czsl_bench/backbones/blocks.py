"""Transformer blocks as two halves, between which a method can put its adapters."""

from typing import Any, Literal

from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.runtime.hardware import full_precision

Site = Literal["attend", "feed"]
SITES: tuple[Site, Site] = ("attend", "feed")


def fused_attention(q: Tensor, k: Tensor, v: Tensor, **masking: Any) -> Tensor:
    """Attend over [B, heads, L, D]. The CPU kernel's backward is twice as fast in float32."""
    if q.device.type != "cpu" or not (q.requires_grad or k.requires_grad):
        return F.scaled_dot_product_attention(q, k, v, **masking)
    with full_precision(q.device):
        mixed = F.scaled_dot_product_attention(q.float(), k.float(), v.float(), **masking)
    return mixed.to(q.dtype)


class Block(nn.Module):
    """A pre-norm block on [B, L, D]. Each half returns what it adds, without the skip."""

    def attend(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def feed(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attend(x)
        return x + self.feed(x)


class TimmBlock(Block):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.inner = block
        self.activation = block.mlp.act

    def attend(self, x: Tensor) -> Tensor:
        return self.inner.ls1(self.inner.attn(self.inner.norm1(x)))

    def feed(self, x: Tensor) -> Tensor:
        return self.inner.ls2(self.inner.mlp(self.inner.norm2(x)))


class OpenClipBlock(Block):
    """Exposes attention's three stages too, so that prompts can share the first and last."""

    def __init__(self, block: Any, causal: bool = False) -> None:
        super().__init__()
        self.inner, self.causal = block, causal
        self.activation = block.mlp.gelu

    def attend(self, x: Tensor) -> Tensor:
        return self.output(self.mix(*self.qkv(x).chunk(3, dim=-1), causal=self.causal))

    def feed(self, x: Tensor) -> Tensor:
        return self.inner.ls_2(self.inner.mlp(self.inner.ln_2(x)))

    def qkv(self, x: Tensor) -> Tensor:
        """Return each token's query, key and value, side by side: [..., 3D]."""
        attention = self.inner.attn
        return F.linear(self.inner.ln_1(x), attention.in_proj_weight, attention.in_proj_bias)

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
        return self.inner.ls_1(self.inner.attn.out_proj(mixed))

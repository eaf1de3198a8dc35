import pytest
import torch
from torch.nn import functional as F

from czsl_bench.api import BackboneConfig, fused_attention
from czsl_bench.backbones.loading import load_backbone


@pytest.mark.parametrize("adapted", [False, True])
@pytest.mark.parametrize("tokens", [slice(1), slice(2, 5)])
def test_attending_at_some_tokens_gives_their_rows(tiny, tokens, adapted):
    block = load_backbone(BackboneConfig(tiny)).image.blocks[0]
    for param in block.parameters():
        param += 0.1 * torch.randn_like(param)  # the biases start at zero
    if adapted:
        block.adapt_projection("v", torch.sin)
    x = torch.randn(3, 7, 48)
    torch.testing.assert_close(block.attend_at(x, tokens), block.attend(x)[:, tokens])


@pytest.mark.parametrize("masked", [False, True])
def test_attention_in_bfloat16_has_the_kernels_values_and_gradients(masked):
    torch.manual_seed(0)
    inputs = [torch.randn(2, 3, 5, 8).bfloat16().requires_grad_() for _ in range(3)]
    mask = torch.ones(5, 5, dtype=torch.bool).tril(-1) if masked else None  # row 0 sees no key
    own = fused_attention(*inputs, attn_mask=mask).float()
    stock = F.scaled_dot_product_attention(*(x.float() for x in inputs), attn_mask=mask)
    got, expected = ((y, *torch.autograd.grad(y.sin().sum(), inputs)) for y in (own, stock))
    torch.testing.assert_close(got, expected, atol=0.03, rtol=0.02)

import pytest
import torch
from checks.specimens import Sound

from czsl_bench.api import PROJECTIONS, MethodSpec
from czsl_bench.backbones.loading import load_backbone
from czsl_bench.checks import check
from czsl_bench.methods.parts.lora import add_lora


def weight_of(block, projection):
    attention = block.inner.attn
    is_timm = hasattr(attention, "qkv")
    if projection == "output":
        return (attention.proj if is_timm else attention.out_proj).weight
    return (attention.qkv.weight if is_timm else attention.in_proj_weight).chunk(3)[
        "qkv".index(projection)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("projection", PROJECTIONS)
@pytest.mark.parametrize("side", ["image", "text"])
@torch.no_grad()
def test_lora_equals_adding_its_product_to_the_weight(tiny, side, projection):
    adapted, merged = (getattr(load_backbone(tiny), side) for _ in range(2))
    torch.manual_seed(0)
    given = torch.randn(2, 3, 32, 32) if side == "image" else merged.pieces(["wet cat", "wet car"])
    before = merged(given)
    layers = add_lora(adapted.blocks, adapted.width, rank=2, projections=[projection], alpha=6)
    assert torch.equal(adapted(given), before)
    for block, layer in zip(merged.blocks, layers, strict=True):
        lora = layer[projection]
        lora.up.weight.normal_(std=0.2)
        weight_of(block, projection).add_(3 * lora.up.weight @ lora.down.weight)
    effect = (merged(given) - before).abs().max()
    assert (adapted(given) - merged(given)).abs().max() < 0.01 * effect


def test_an_adapted_block_inside_the_cached_trunk_is_refused():
    class Hidden(Sound):
        def add(self):
            tower = self.backbone.image
            self.lora = add_lora(tower.blocks[-1:], tower.width, rank=2)

    (failure,) = check(MethodSpec("hidden", Hidden), backbone="tiny-clip").failures
    assert "adapts an image block inside its frozen_depth" in failure.seen

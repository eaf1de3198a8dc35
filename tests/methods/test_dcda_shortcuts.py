"""DCDA's savings of time and memory leave its loss and gradients as they are."""

import pytest
import torch
from building import Built

from czsl_bench.runtime.hardware import Compute


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{}, {"v_position": "inside", "image_tower": "adapters"}, {"image_tower": "finetuned"}],
    ids=["frozen", "inside", "finetuned"],
)
def test_the_class_token_alone_and_recomputing_give_the_plain_gradients(toy_folder, settings):
    built = Built("dcda_prg", "tiny-clip", toy_folder, gnn_hidden=20, **settings).perturb()
    side, backbone = built.method.image_side, built.backbone
    assert side.pooled_tokens == slice(1)
    backbone.compute = Compute(memory=1)
    fast = built.gradients(), built.scores()
    side.pooled_tokens, backbone.compute = slice(None), Compute()
    torch.testing.assert_close(fast, (built.gradients(), built.scores()), atol=1e-4, rtol=1e-3)

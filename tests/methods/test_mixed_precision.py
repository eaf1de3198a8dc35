import pytest
import torch
from building import Built

from czsl_bench.runtime.hardware import Compute
from czsl_bench.training.step import backpropagate

RECENT = ["cluspro", "vp_cmjl", "cams", "imax", "msci", "plid", "tomcat"]


@pytest.mark.slow
@pytest.mark.parametrize("name", RECENT)
def test_bfloat16_trains_and_scores_near_float32(name, toy_folder):
    built = Built(name, "tiny-clip", toy_folder).perturb()
    images, batch = built.images(range(2)), built.batch()
    scores = built.scores(images)
    built.backbone.place(Compute(precision="bfloat16"))
    torch.testing.assert_close(built.scores(images), scores, atol=0.5, rtol=0)
    backpropagate(built.method.train(), [batch, batch])
    assert all(param.grad.isfinite().all() for param in built.trained.values())

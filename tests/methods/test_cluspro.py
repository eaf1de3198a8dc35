import pytest
import torch
from building import Built
from torch.nn import functional as F
from torch.testing import assert_close

from czsl_bench.methods.cluspro.clustering import assign, transport_plans
from czsl_bench.methods.cluspro.hsic import normalised_hsic
from czsl_bench.training.checkpoints import restore_state, trained_state


@pytest.fixture
def built(toy_folder):
    return Built("cluspro", "tiny-clip", toy_folder).perturb()


def test_scores_ignore_the_prototypes(built):
    before = built.scores()
    built.method.prototypes.normal_()
    assert torch.equal(built.scores(), before)


def test_a_step_moves_only_prototypes_of_the_batch_and_a_checkpoint_keeps_them(built, toy_folder):
    method, batch = built.method.train(), built.batch(range(5))
    before = method.prototypes.clone()
    method(batch)
    moved = (method.prototypes != before).flatten(1).any(dim=1).nonzero().flatten()
    assert moved.tolist() == torch.cat([batch.attr_idx, 4 + batch.obj_idx]).unique().tolist()
    assert_close(method.prototypes.norm(dim=-1), torch.ones(9, 5))
    fresh = Built("cluspro", "tiny-clip", toy_folder).method
    restore_state(fresh, trained_state(method))
    assert torch.equal(fresh.prototypes, method.prototypes)


def test_the_plan_meets_both_marginals():
    torch.manual_seed(0)
    features, prototypes = F.normalize(torch.randn(12, 8)), torch.randn(3, 8, 5)
    similarity = (features @ features.T).fill_diagonal_(0)
    plans = transport_plans(features @ F.normalize(prototypes), similarity, coherence=1.0)
    assert_close(plans.sum(dim=2), torch.full((3, 12), 1 / 12))
    assert_close(plans.sum(dim=1), torch.full((3, 5), 1 / 5), atol=1e-3, rtol=0)


def test_two_clumps_get_different_prototypes_though_both_are_nearer_to_one():
    torch.manual_seed(0)
    features = F.normalize(torch.eye(3)[[0] * 4 + [1] * 4] + 0.02 * torch.randn(8, 3))
    prototypes = F.normalize(torch.tensor([[[1.0, 0.8, 0.0], [0.0, 0.3, 1.0]]]), dim=-1)
    rows = assign(features, torch.zeros(8, dtype=torch.long), prototypes, coherence=1.0)
    assert rows.tolist() == [0] * 4 + [1] * 4


def test_decorrelation_reaches_both_heads_and_no_prompt(built):
    reached = built.reached_by(built.method.train()(built.batch())["decorrelation"])
    assert {name.partition(".")[0] for name in reached} == {"to_attr", "to_obj", "adapters"}


def test_hsic_is_one_for_a_copy_and_zero_for_a_constant():
    x = F.normalize(torch.randn(9, 6, generator=torch.Generator().manual_seed(0)))
    assert normalised_hsic(x, x) == pytest.approx(1)
    assert normalised_hsic(x, torch.eye(6)[[0] * 9]) == 0

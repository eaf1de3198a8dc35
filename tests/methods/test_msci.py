import pytest
import torch
from building import Built
from torch.testing import assert_close

from czsl_bench.api import cosine
from czsl_bench.runtime.hardware import Compute


@pytest.fixture
def built(toy_folder):
    return Built("msci", "tiny-clip", toy_folder, merged_blocks=2).perturb()


def test_without_traction_the_pair_logit_is_a_cosine(built):
    built.method.strengths.data.zero_()
    encoded, text, columns = built.open_world()
    expected = built.backbone.logit_scale * cosine(encoded.v, text.t_pair)
    assert_close(built.method.logits(encoded, text, columns)[0], expected)


@pytest.mark.parametrize(("off", "merger", "counts"), [(1, "high", False), (0, "low", True)])
def test_the_second_stage_starts_from_the_first(built, off, merger, counts):
    built.method.strengths.data[off] = 0
    before = built.scores()
    getattr(built.method, f"merge_{merger}")[0].weight.data.neg_()
    assert torch.allclose(built.scores(), before, atol=1e-5) != counts


def test_a_middle_block_moves_only_the_high_memory(built):
    before = built.method.encode(built.images())
    built.method.adapters.blocks[4]["feed"].up.weight.data.mul_(50)
    after = built.method.encode(built.images())
    assert torch.equal(after.low, before.low)
    assert not torch.allclose(after.high, before.high, atol=1e-3)


def test_frozen_first_blocks_still_fill_the_low_memory(toy_folder):
    whole, part = (Built("msci", "tiny-siglip", toy_folder, adapted_blocks=n) for n in (None, 2))
    heads = {n: p for n, p in whole.method.state_dict().items() if not n.startswith("adapters")}
    part.method.load_state_dict(heads, strict=False)
    assert_close(part.scores(), whole.scores())


def test_the_product_of_the_primitives_sums_to_its_weight(built):
    method, inputs = built.method, built.open_world()
    method.product_weight = 8.1
    added = method.score(*inputs) - method.logits(*inputs)[0]
    assert_close(added.sum(dim=1), torch.full((6,), 8.1))


def test_chunks_of_candidates_change_no_score(built):
    whole = built.scores()
    built.backbone.place(Compute(memory=2**21))
    assert_close(built.scores(), whole)

"""Prompts that share prefixes and rows of attention, against each prompt on its own."""

import pytest
import torch

from czsl_bench.backbones.loading import load_backbone
from czsl_bench.backbones.prompts import PackedPrompts, count_shared_states, pad_bodies
from czsl_bench.runtime.hardware import Compute


def branching_bodies(count):
    """So few words that prompts repeat, part and meet again, and are each other's prefixes."""
    torch.manual_seed(count)
    return pad_bodies([torch.randint(3, (n,)).tolist() for n in torch.randint(1, 6, (count,))])


def plain_states(text, bodies, table, length):
    ids, pooled_at = text.frame(bodies)
    ids = torch.nn.functional.pad(ids, (0, length - ids.shape[1]), value=text.tokenizer.pad)
    x = text.embed(text.token_embedding(ids))
    words = (torch.arange(length) > 0) & (torch.arange(length) < pooled_at[:, None])
    x = torch.where(words[..., None], text.embed(table[ids.where(words, 0)]), x)
    for block in text.blocks:
        x = block(x)
    return x, text.pool(x[torch.arange(len(x)), pooled_at])


@pytest.mark.parametrize("count, memory", [(1, 2**30), (16, 2**30), (53, 2**30), (53, 2**23)])
def test_features_states_and_gradients_are_those_of_separate_prompts(count, memory):
    text, bodies = load_backbone("tiny-clip", Compute(memory=memory)).text, branching_bodies(count)
    table = torch.randn(3, text.width, requires_grad=True)
    fast = text.states(bodies, table, keep=torch.arange(9)), text(bodies, table)
    plain = plain_states(text, bodies, table, 9)
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)
    probes = [torch.randn_like(x) for x in plain]
    got, expected = (torch.autograd.grad(x, table, probes) for x in (fast, plain))
    torch.testing.assert_close(got, expected, atol=1e-3, rtol=1e-3)


def test_each_distinct_prefix_is_one_state():
    bodies = branching_bodies(53)
    ids, pooled_at = load_backbone("tiny-clip").text.frame(bodies)
    rows = zip(ids.tolist(), pooled_at.tolist(), strict=True)
    expected = len({tuple(row[: i + 1]) for row, end in rows for i in range(end)}) + len(ids)
    assert count_shared_states(ids, pooled_at) == expected
    assert len(PackedPrompts(ids, pooled_at, causal=True, share=True).ids) == expected

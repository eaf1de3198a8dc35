"""Chunks and activation checkpointing, used only where memory is short."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

Runner = Callable[..., Tensor]  # run(function, *arguments)

_SAVED_PER_STATE = 24  # activations that an adapted block saves, as a multiple of its input's size
# A dropout mask is drawn chunk by chunk. Those chunks have this size under any budget, so that
# the budget moves no score.
_DROPOUT_CHUNK_BYTES = 2**28


def runner(recompute: bool) -> Runner:
    """Return `run(function, *arguments)`, which uses activation checkpointing if `recompute`."""
    if recompute and torch.is_grad_enabled():
        return partial(checkpoint, use_reentrant=False)
    return lambda function, *arguments: function(*arguments)


def block_runner(tokens: Tensor, passes: int, budget: int) -> Runner:
    """Return a runner that checkpoints if `passes` blocks would save more than `budget` bytes."""
    return runner(tokens.numel() * 4 * _SAVED_PER_STATE * passes > budget)


def in_chunks(
    function: Callable[[Tensor], Tensor],
    rows: Tensor,
    row_bytes: int,
    memory: int,
    *,
    dropout: bool,
    dim: int = 0,
) -> Tensor:
    """Apply `function` to chunks of `rows` that fit in `memory`, and concatenate along `dim`.

    `dropout` says whether the function draws random numbers.
    """
    chunks = rows.split(max((_DROPOUT_CHUNK_BYTES if dropout else memory) // row_bytes, 1))
    run = runner(recompute=len(rows) * row_bytes > memory)
    return torch.cat([run(function, chunk) for chunk in chunks], dim)


def has_active_dropout(*layers: nn.Module) -> bool:
    """Say whether any of the layers would now draw a dropout mask."""
    modules = (module for layer in layers for module in layer.modules())
    return any(isinstance(each, nn.Dropout) and each.training and each.p > 0 for each in modules)

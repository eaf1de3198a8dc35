"""Activation checkpointing, used only where memory is short."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

Runner = Callable[..., Tensor]  # run(function, *arguments)

_SAVED_PER_STATE = 24  # activations that an adapted block saves, as a multiple of its input's size


def runner(recompute: bool) -> Runner:
    """Return `run(function, *arguments)`, which uses activation checkpointing if `recompute`."""
    if recompute and torch.is_grad_enabled():
        return partial(checkpoint, use_reentrant=False)
    return lambda function, *arguments: function(*arguments)


def block_runner(tokens: Tensor, passes: int, budget: int) -> Runner:
    """Return a runner that checkpoints if `passes` blocks would save more than `budget` bytes."""
    return runner(tokens.numel() * 4 * _SAVED_PER_STATE * passes > budget)

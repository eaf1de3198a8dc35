"""Activation checkpointing, used only where memory is short."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

Runner = Callable[..., Tensor]  # run(function, *arguments)

_SAVED_PER_STATE = 24  # values that backward keeps per adapted block, for each value of its input


def runner(recompute: bool) -> Runner:
    """Return a way to call a function, which backward repeats if `recompute` is set."""
    if recompute and torch.is_grad_enabled():
        return partial(checkpoint, use_reentrant=False)
    return lambda function, *arguments: function(*arguments)


def block_runner(tokens: Tensor, passes: int, budget: int) -> Runner:
    """Return the runner for sending `tokens` through so many blocks within `budget` bytes."""
    return runner(tokens.numel() * 4 * _SAVED_PER_STATE * passes > budget)

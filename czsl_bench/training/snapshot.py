"""Undoes whatever a method changes in itself while it is evaluated."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from czsl_bench.method import Method

_NOT_STATE = (type, ModuleType, FunctionType, MethodType, logging.Logger)


@contextmanager
def restored_afterwards(
    method: Method, *, frozen_weights: bool = False
) -> Iterator[Callable[[], None]]:
    """On leaving, put back every tensor, container and attribute that `method` can reach.

    Objects keep their identity, so hooks and optimisers that refer to them stay valid. The
    backbone's frozen matrices are large, and are copied only if `frozen_weights` is set.
    The function that is yielded puts everything back sooner.
    """
    frozen = [p for p in method.backbone.parameters() if not p.requires_grad and p.ndim > 1]
    visited = set() if frozen_weights else set(map(id, frozen))
    undo: list[Callable[[], Any]] = []
    pending: list[Any] = [method]
    while pending:
        value = pending.pop()
        if id(value) not in visited:
            visited.add(id(value))
            pending.extend(_remember(value, undo))

    def restore() -> None:
        for action in undo:
            action()

    try:
        yield restore
    finally:
        restore()


def _remember(value: Any, undo: list[Callable[[], Any]]) -> list[Any]:
    """Add the action that restores `value` itself, and return the objects that it holds."""
    if isinstance(value, Tensor):
        if value.layout == torch.strided and value.is_leaf:
            saved = value.detach().clone()
            undo.append(partial(_restore_tensor, value, saved, value.requires_grad, value.grad))
        return []
    if isinstance(value, np.ndarray):
        if value.flags.writeable:
            undo.append(partial(np.copyto, value, value.copy()))
        return []
    if isinstance(value, torch.Generator):
        undo.append(partial(value.set_state, value.get_state()))
        return []
    if isinstance(value, np.random.Generator):
        undo.append(partial(setattr, value.bit_generator, "state", value.bit_generator.state))
        return []
    if isinstance(value, dict):
        undo.append(partial(_refill, value, value.update, dict(value)))
        return list(value.values())
    if isinstance(value, set):
        undo.append(partial(_refill, value, value.update, list(value)))
        return []
    if isinstance(value, list | deque):
        undo.append(partial(_refill, value, value.extend, list(value)))
        return list(value)
    if isinstance(value, tuple):
        return list(value)
    if hasattr(value, "__dict__") and not isinstance(value, _NOT_STATE):
        return [vars(value)]
    return []


def _refill(container: Any, fill: Callable[[Any], None], content: Any) -> None:
    container.clear()
    fill(content)


def _restore_tensor(tensor: Tensor, saved: Tensor, requires_grad: bool, grad: Any) -> None:
    if tensor.shape != saved.shape or tensor.dtype != saved.dtype:
        tensor.data = saved
    elif not torch.equal(tensor, saved):
        tensor.data.copy_(saved)
    tensor.requires_grad_(requires_grad)
    tensor.grad = grad

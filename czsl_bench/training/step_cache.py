"""Encodes the seen pairs once an optimiser step, and shares that work among the processes."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from czsl_bench.backbones.text import TextTower
from czsl_bench.runtime.attributes import temporarily
from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes
from czsl_bench.runtime.seeds import derived_seed, seed_everything


class StepCache:
    """Computes the seen pairs' features once, and backpropagates through them once.

    The batches get detached copies, on which their gradients add up. If every process asks for
    the features, each encodes only its part of the prompts.
    """

    def __init__(self, text: TextTower | None, processes: Processes) -> None:
        self.text, self.processes = text, processes
        self._value: list[Any] = []
        self._cut: list[tuple[Tensor, Tensor]] = []
        self._sharing = SINGLE_PROCESS

    def get(self, compute: Callable[[], Any]) -> Any:
        if not self._value:
            with torch.enable_grad():
                self._value.append(tree_map_only(Tensor, self._detach, self._together(compute)))
        return self._value[0]

    def _together(self, compute: Callable[[], Any]) -> Any:
        seeds = self.processes.all_gather(torch.initial_seed())
        if self.processes.size == 1 or None in seeds:  # None: a process that takes no part
            return compute()
        self._sharing = self.processes
        seed_everything(derived_seed(*seeds))  # all prompts get one dropout mask
        with self._shared_text_tower():
            value = compute()
        seed_everything(derived_seed(seeds[self.processes.rank], self.processes.rank, 0))
        return value

    def _shared_text_tower(self) -> AbstractContextManager[None]:
        if self.text is None:
            return nullcontext()
        return temporarily(self.text, processes=self._sharing)

    def _detach(self, tensor: Tensor) -> Tensor:
        if not tensor.requires_grad:
            return tensor
        self._cut.append((tensor, tensor.detach().requires_grad_()))
        return self._cut[-1][1]

    def backward(self) -> None:
        if not self._value:
            self.processes.all_gather(None)  # tells the others that this process takes no part
        own = {i for i, (_, copy) in enumerate(self._cut) if copy.grad is not None}
        # Processes that shared the prompts must all go back through the same tensors.
        reached = [self._cut[i] for i in sorted(set().union(*self._sharing.all_gather(own)))]
        if reached:
            gradients = [torch.zeros_like(c) if c.grad is None else c.grad for _, c in reached]
            with self._shared_text_tower():  # in case a method has checkpointed its prompts
                torch.autograd.backward([tensor for tensor, _ in reached], gradients)

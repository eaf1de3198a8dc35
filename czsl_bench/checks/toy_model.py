"""A method built as a run builds it, with its images, batches and gradients within reach."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from torch import Tensor

from czsl_bench.data.layout import Split
from czsl_bench.loading.inputs import Inputs
from czsl_bench.runtime.seeds import seed_everything
from czsl_bench.task import Batch
from czsl_bench.training.audit import perturb
from czsl_bench.training.batches import draw_batch, load_steps
from czsl_bench.training.model import Model
from czsl_bench.training.step import backpropagate


class ToyModel(Model):
    """A model of the toy dataset, in float32 on the CPU."""

    def perturb(self, scale: float | None = None, seed: int = 1) -> Self:
        perturb(self.trained.values(), scale, seed)
        return self

    def inputs(self, split: Split, *, cache: bool = False, augment: bool = False) -> Inputs:
        """Bypass the cache unless asked, so that a check of the cache has a plain path to match."""
        return super().inputs(split, cache=cache, augment=augment)

    def images(self, indices: Iterable[int] = range(6), inputs: Inputs | None = None) -> Tensor:
        """Return validation images as `encode` receives them."""
        return next((inputs or self.inputs(self.dataset.val)).batches([(list(indices), 0)]))

    def batch(
        self,
        indices: Iterable[int] = range(0, 27, 4),
        number: int = 0,
        inputs: Inputs | None = None,
    ) -> Batch:
        """Return training images, with the partners that batch `number` would get."""
        draw = draw_batch(self.method, np.array(indices), 0, number)
        return next(load_steps([[draw]], inputs or self.inputs(self.dataset.train), self.task))[0]

    def gradients(
        self,
        indices: Iterable[int] = range(0, 27, 4),
        number: int = 0,
        inputs: Inputs | None = None,
    ) -> tuple[float, dict[str, Tensor]]:
        """Return a batch's training loss, and the gradient of each parameter that it reaches."""
        self.method.train()
        seed_everything(number)
        loss = backpropagate(self.method, [self.batch(indices, number, inputs)])
        gradients = {name: p.grad for name, p in self.trained.items() if p.grad is not None}
        self.method.zero_grad()
        return loss, gradients

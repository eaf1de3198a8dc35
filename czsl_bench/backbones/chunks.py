"""Repeats work that needs no gradients in smaller chunks when it runs out of memory."""

import gc
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import torch

from czsl_bench.backbones.towers import Backbone
from czsl_bench.errors import is_out_of_memory

log = logging.getLogger("czsl_bench")

T = TypeVar("T")

_MOST_DIVISOR = 16


class Chunks:
    """Divides the memory budget and the chunk sizes, which changes no score beyond rounding."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone, self.divisor = backbone, 1

    def of(self, size: int) -> int:
        """Return the size to use in place of `size`."""
        return max(size // self.divisor, 1)

    def fitting(self, work: Callable[[], T]) -> T:
        """Return what `work` does. Afterwards the budget is as it was, for training's sake."""
        whole = self.backbone.compute
        while True:
            self.backbone.use(replace(whole, memory=self.of(whole.memory)))
            try:
                return work()
            except Exception as error:
                if not is_out_of_memory(error) or self.divisor >= _MOST_DIVISOR:
                    raise
            finally:
                self.backbone.use(whole)
            gc.collect()
            torch.cuda.empty_cache()
            self.divisor *= 2
            log.warning(
                "The device ran out of memory. Trying again with chunks 1/%d the size.",
                self.divisor,
            )

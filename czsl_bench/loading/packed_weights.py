"""Speeds up frozen linear layers in bfloat16 on a CPU."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from czsl_bench.runtime.hardware import Compute, has_native_bfloat16


def packed_weights(compute: Compute) -> AbstractContextManager[Any]:
    """Return a context for many passes without gradients, during which no weight may change."""
    helps = compute.device.type == "cpu" and compute.dtype == torch.bfloat16
    return _PackedWeights() if helps and has_native_bfloat16() else nullcontext()


class _PackedWeights(TorchFunctionMode):
    """Casts each weight and lays it out for oneDNN once, where `F.linear` does so in every call."""

    def __init__(self) -> None:
        super().__init__()
        self.packed: dict[Tensor, Tensor] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is F.linear and len(args) == 3 and _can_pack(args[0], args[1]):
            return self._linear(*args)
        return func(*args, **(kwargs or {}))

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        onednn = torch.ops.mkldnn
        if weight not in self.packed:
            rows = x.shape[:-1].numel()
            self.packed[weight] = onednn._reorder_linear_weight(weight.bfloat16(), rows)
        bias = None if bias is None else bias.bfloat16()
        return onednn._linear_pointwise(x.bfloat16(), self.packed[weight], bias, "none", [], "")


def _can_pack(x: Tensor, weight: Tensor) -> bool:
    if torch.compiler.is_compiling() or not torch.is_autocast_enabled("cpu"):
        return False
    if not isinstance(weight, nn.Parameter) or weight.ndim != 2 or weight.dtype != torch.float32:
        return False
    # For an input that is not contiguous, `F.linear` rounds once more, before it adds the bias.
    return x.is_contiguous()

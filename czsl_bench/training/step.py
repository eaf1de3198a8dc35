"""One optimiser step: accumulated batches, mixed precision and Adam."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from czsl_bench.config import TrainConfig
from czsl_bench.errors import PluginError, ScoreError
from czsl_bench.method import Method
from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes
from czsl_bench.task import Batch
from czsl_bench.training.build import param_groups
from czsl_bench.training.checkpoints import changing_buffers


class StepCache:
    """Computes the seen pairs' features once a step, and backpropagates through them once.

    The batches get detached copies, on which their gradients add up.
    """

    def __init__(self) -> None:
        self._value: list[Any] = []
        self._cut: list[tuple[Tensor, Tensor]] = []

    def get(self, compute: Callable[[], Any]) -> Any:
        if not self._value:
            with torch.enable_grad():
                self._value.append(tree_map_only(Tensor, self._detach, compute()))
        return self._value[0]

    def _detach(self, tensor: Tensor) -> Tensor:
        if not tensor.requires_grad:
            return tensor
        self._cut.append((tensor, tensor.detach().requires_grad_()))
        return self._cut[-1][1]

    def backward(self) -> None:
        if reached := [(tensor, copy.grad) for tensor, copy in self._cut if copy.grad is not None]:
            tensors, gradients = zip(*reached, strict=True)
            torch.autograd.backward(tensors, gradients)


def backpropagate(
    method: Method, batches: Sequence[Batch], scale: Callable[[Tensor], Tensor] = lambda loss: loss
) -> float:
    """Add the gradient of the mean loss over all the batches' images; return that loss."""
    images, total = sum(len(batch.seen_idx) for batch in batches), 0.0
    # With one batch there is nothing to share, and the method's own graph is the plainer path.
    method.step_cache = StepCache() if len(batches) > 1 else None
    try:
        for batch in batches:
            with method.backbone.compute.autocast():
                loss = method(batch)
            if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
                raise PluginError(
                    "Its loss is not one number that depends on a trained parameter. "
                    "Return the batch's mean loss as a tensor, without detaching it."
                )
            loss = loss.float() * (len(batch.seen_idx) / images)
            scale(loss).backward()
            total += loss.item()
        if method.step_cache:
            method.step_cache.backward()
    finally:
        method.step_cache = None
    return total


def average_gradients(method: Method, loss: float, images: int, processes: Processes) -> float:
    """Turn each process's mean over its `images` into the mean over all; return that loss.

    DistributedDataParallel would not do: shares are uneven, and `StepCache` runs a second backward.
    """
    params = [param for param in method.parameters() if param.requires_grad]
    reports = processes.all_gather(
        (loss, images, {i for i, p in enumerate(params) if p.grad is not None})
    )
    total = sum(count for _, count, _ in reports)
    gradients = []
    # Adam skips a weight without a gradient, so one that no process reached must stay without.
    for i in sorted(set().union(*(reached for _, _, reached in reports))):
        gradient = params[i].grad
        params[i].grad = gradient = torch.zeros_like(params[i]) if gradient is None else gradient
        gradients.append(gradient.mul_(images / total))
    processes.all_reduce(gradients)
    if buffers := changing_buffers(method):
        processes.broadcast(buffers)
    return sum(each * count for each, count, _ in reports) / total


class Optimiser:
    """Adam with coupled weight decay, as in all the papers, and the recipe's schedule."""

    def __init__(
        self, method: Method, train: TrainConfig, processes: Processes = SINGLE_PROCESS
    ) -> None:
        self.method, self.train, self.processes = method, train, processes
        compute = method.backbone.compute
        self.adam = torch.optim.Adam(
            param_groups(method),
            lr=train.lr,
            weight_decay=train.weight_decay,
            fused=compute.device.type in ("cpu", "cuda"),
        )
        self._rates = [group["lr"] for group in self.adam.param_groups]
        self.scaler = torch.amp.GradScaler(
            compute.device.type, enabled=compute.precision == "float16"
        )

    def start_epoch(self, epoch: int) -> None:
        """Set the rates of an epoch, counted from 0."""
        factor = self.train.lr_gamma ** (epoch // self.train.lr_step) if self.train.lr_step else 1
        for group, rate in zip(self.adam.param_groups, self._rates, strict=True):
            group["lr"] = rate * factor

    def step(self, batches: Sequence[Batch]) -> float:
        loss = backpropagate(self.method, batches, self.scaler.scale)
        if self.processes.size > 1:
            self.scaler.scale(torch.zeros((), device=self.method.device))  # in case it had no batch
            images = sum(len(batch.seen_idx) for batch in batches)
            loss = average_gradients(self.method, loss, images, self.processes)
        if not math.isfinite(loss):
            raise ScoreError(
                f"The training loss is {'NaN' if math.isnan(loss) else 'infinite'}. "
                "Lower train.lr, or set precision=float32."
            )
        self.scaler.step(self.adam)
        self.scaler.update()
        self.adam.zero_grad()
        return loss

    def state(self) -> dict[str, Tensor]:
        """Return Adam's moments, by "parameter number.name"."""
        moments = self.adam.state_dict()["state"]
        return {f"{i}.{name}": value for i, each in moments.items() for name, value in each.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in state.items():
            number, _, name = key.partition(".")
            moments.setdefault(int(number), {})[name] = value.clone()
        self.adam.load_state_dict({**self.adam.state_dict(), "state": moments})
        # Fused Adam ignores strides, and saved moments are contiguous where a weight may not be.
        for param, each in self.adam.state.items():
            for name in ("exp_avg", "exp_avg_sq"):
                each[name] = torch.empty_like(param).copy_(each[name])

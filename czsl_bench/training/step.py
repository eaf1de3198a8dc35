"""One optimiser step: accumulated batches, mixed precision, clipping and the update."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from czsl_bench.config import TrainConfig, flatten
from czsl_bench.errors import PluginError, ScoreError
from czsl_bench.method import Method
from czsl_bench.runtime.attributes import temporarily
from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes
from czsl_bench.runtime.hardware import tf32_allowed
from czsl_bench.task import Batch
from czsl_bench.training.build import param_groups
from czsl_bench.training.checkpoints import changing_buffers
from czsl_bench.training.step_cache import StepCache


@dataclass(frozen=True)
class StepLoss:
    """A step's losses, still on the device. Reading them waits for that step to finish."""

    # For each batch: its share of the step's images, its loss times that, and its terms by name.
    batches: list[tuple[float, Tensor, dict[str, Tensor]]]

    def read(self, processes: Processes = SINGLE_PROCESS) -> tuple[float, dict[str, float]]:
        """Return the mean loss over all the step's images, and the mean of each named term."""
        own = [
            (loss.item(), {name: share * term.item() for name, term in terms.items()})
            for share, loss, terms in self.batches
        ]
        total = 0.0
        named: dict[str, float] = {}
        for loss, terms in chain.from_iterable(processes.all_gather(own)):
            total += loss
            for name, term in terms.items():
                named[name] = named.get(name, 0.0) + term
        return total, named


def add_gradients(
    method: Method,
    batches: Sequence[Batch],
    scale: Callable[[Tensor], Tensor] = lambda loss: loss,
    processes: Processes = SINGLE_PROCESS,
) -> StepLoss:
    """Add this process's part of the gradient of the mean loss over all the step's images."""
    images = sum(processes.all_gather(sum(len(batch.seen_idx) for batch in batches)))
    compute, losses = method.backbone.compute, []
    # With one batch in all there is nothing to share, and the method's own graph is plainer.
    is_shared = len(batches) > 1 or processes.size > 1
    cache = StepCache(method.backbone.text_tower, processes) if is_shared else None
    tf32 = compute.precision == "tf32"
    with temporarily(method, step_cache=cache), tf32_allowed(compute.device, tf32):
        for batch in batches:
            with compute.autocast():
                loss, terms = _summed(method(batch))
            share = len(batch.seen_idx) / images
            loss = loss.float() * share
            scale(loss).backward()
            detached = {name: term.detach() for name, term in terms.items()}
            losses.append((share, loss.detach(), detached))
        if cache:
            cache.backward()
    return StepLoss(losses)


def backpropagate(method: Method, batches: Sequence[Batch]) -> float:
    """Add the gradient of the mean loss over all the batches' images; return that loss."""
    return add_gradients(method, batches).read()[0]


def _summed(returned: Any) -> tuple[Tensor, dict[str, Tensor]]:
    """Return what `loss` returned as one number, and its terms by name if it has any."""
    loss, terms = returned, {}
    if isinstance(returned, Mapping):
        for name, term in flatten(returned):
            if not isinstance(term, Tensor | float | int) or torch.as_tensor(term).numel() != 1:
                raise PluginError(
                    f"Its loss term {name!r} is not one number. Return each term's mean."
                )
            terms[str(name)] = torch.as_tensor(term).float().reshape(())
        loss = sum(terms.values())
    if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
        raise PluginError(
            "Its loss is not one number that depends on a trained parameter. "
            "Return the batch's mean loss as a tensor, without detaching it."
        )
    return loss, terms


def sum_gradients(method: Method, processes: Processes) -> None:
    """Give every process the sum of all their gradients.

    DistributedDataParallel would not do: shares are uneven, and `StepCache` runs a second backward.
    """
    params = [param for param in method.parameters() if param.requires_grad]
    own = {i for i, param in enumerate(params) if param.grad is not None}
    gradients = []
    # An optimiser skips a weight without a gradient, so one that no process reached gets none.
    for i in sorted(set().union(*processes.all_gather(own))):
        gradient = params[i].grad
        params[i].grad = gradient = torch.zeros_like(params[i]) if gradient is None else gradient
        gradients.append(gradient)
    processes.all_reduce(gradients)


def _torch_optimizer(method: Method, train: TrainConfig) -> torch.optim.Optimizer:
    groups = param_groups(method)
    if train.optimizer == "sgd":
        # Fused SGD would start from uninitialised momentum if float16 skipped the first step.
        return torch.optim.SGD(
            groups, lr=train.lr, momentum=train.momentum, weight_decay=train.weight_decay
        )
    adam = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[train.optimizer]
    return adam(
        groups,
        lr=train.lr,
        betas=(train.betas[0], train.betas[1]),
        eps=train.eps,
        weight_decay=train.weight_decay,
        fused=method.device.type in ("cpu", "cuda"),
    )


class Optimiser:
    """Takes steps with the optimiser that `train.optimizer` names, in one process or several."""

    def __init__(
        self, method: Method, train: TrainConfig, processes: Processes = SINGLE_PROCESS
    ) -> None:
        self.method, self.train, self.processes = method, train, processes
        self.inner = _torch_optimizer(method, train)
        self._rates = [group["lr"] for group in self.inner.param_groups]
        self.scaler = torch.amp.GradScaler(
            method.device.type, enabled=method.backbone.compute.precision == "float16"
        )
        self.steps = 0

    def scale_lr(self, factor: float) -> None:
        """Set each group's learning rate to `factor` times the rate that it started with."""
        for group, rate in zip(self.inner.param_groups, self._rates, strict=True):
            group["lr"] = rate * factor

    def step(self, batches: Sequence[Batch]) -> float:
        """Take one step on these batches together, and return their mean loss."""
        return self.read(self.queue_step(batches))[0]

    def read(self, step: StepLoss) -> tuple[float, dict[str, float]]:
        """Return a step's mean loss and its named terms, and refuse one that is not finite."""
        loss, named = step.read(self.processes)
        if not math.isfinite(loss):
            raise ScoreError(
                f"The training loss is {'NaN' if math.isnan(loss) else 'infinite'}. "
                "Lower train.lr, or set precision=float32."
            )
        return loss, named

    def queue_step(self, batches: Sequence[Batch]) -> StepLoss:
        """Take a step without waiting for the device. `read` its loss before using the weights."""
        method = self.method
        loss = add_gradients(method, batches, self.scaler.scale, self.processes)
        if self.processes.size > 1:
            self.scaler.scale(torch.zeros((), device=method.device))  # in case it had no batch
            sum_gradients(method, self.processes)
        if self.train.clip_norm is not None:
            self.scaler.unscale_(self.inner)
            torch.nn.utils.clip_grad_norm_(method.parameters(), self.train.clip_norm)
        self.scaler.step(self.inner)
        self.scaler.update()
        self.inner.zero_grad()

        self.steps += 1
        with torch.no_grad():
            method.end_step(self.steps)
        if self.processes.size > 1 and (buffers := changing_buffers(method)):
            self.processes.broadcast(buffers)
        return loss

    def state(self) -> dict[str, Tensor]:
        """Return the optimiser's moments, by "parameter number.name"."""
        moments = self.inner.state_dict()["state"]
        return {f"{i}.{name}": value for i, each in moments.items() for name, value in each.items()}

    def restore(self, state: dict[str, Tensor], steps: int) -> None:
        """Load what `state` returned after so many steps."""
        self.steps = steps
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in state.items():
            number, _, name = key.partition(".")
            moments.setdefault(int(number), {})[name] = value.clone()
        self.inner.load_state_dict({**self.inner.state_dict(), "state": moments})
        # Fused Adam ignores strides, and saved moments are contiguous where a weight may not be.
        for param, each in self.inner.state.items():
            for name, value in each.items():
                if name != "step" and value.shape == param.shape:
                    each[name] = torch.empty_like(param).copy_(value)

"""One optimiser step: accumulated batches, mixed precision, clipping and the update."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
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
    method: Method,
    batches: Sequence[Batch],
    scale: Callable[[Tensor], Tensor] = lambda loss: loss,
    named: dict[str, float] | None = None,
) -> float:
    """Add the gradient of the mean loss over all the batches' images; return that loss.

    If the method names its loss's terms, their means are added to `named`.
    """
    images, total = sum(len(batch.seen_idx) for batch in batches), 0.0
    # With one batch there is nothing to share, and the method's own graph is the plainer path.
    method.step_cache = StepCache() if len(batches) > 1 else None
    try:
        for batch in batches:
            with method.backbone.compute.autocast():
                loss, terms = _summed(method(batch))
            share = len(batch.seen_idx) / images
            loss = loss.float() * share
            scale(loss).backward()
            total += loss.item()
            if named is not None:
                for name, term in terms.items():
                    named[name] = named.get(name, 0.0) + share * term.item()
        if method.step_cache:
            method.step_cache.backward()
    finally:
        method.step_cache = None
    return total


def _summed(returned: Any) -> tuple[Tensor, dict[str, Tensor]]:
    """Return what `loss` returned as one number, and its terms by name if it has any."""
    loss, terms = returned, {}
    if isinstance(returned, Mapping):
        for name, term in returned.items():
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


def average_gradients(
    method: Method, loss: float, named: Mapping[str, float], images: int, processes: Processes
) -> tuple[float, dict[str, float]]:
    """Turn each process's mean over its `images` into the mean over all; return those losses.

    DistributedDataParallel would not do: shares are uneven, and `StepCache` runs a second backward.
    """
    params = [param for param in method.parameters() if param.requires_grad]
    own = {i for i, param in enumerate(params) if param.grad is not None}
    gathered = processes.all_gather((loss, named, images, own))
    losses, terms, counts, reached = zip(*gathered, strict=True)
    total = sum(counts)
    gradients = []
    # An optimiser skips a weight without a gradient, so one that no process reached gets none.
    for i in sorted(set().union(*reached)):
        gradient = params[i].grad
        params[i].grad = gradient = torch.zeros_like(params[i]) if gradient is None else gradient
        gradients.append(gradient.mul_(images / total))
    processes.all_reduce(gradients)

    def mean(values: Iterable[float]) -> float:
        return sum(value * count for value, count in zip(values, counts, strict=True)) / total

    names = dict.fromkeys(name for each in terms for name in each)
    return mean(losses), {name: mean(each.get(name, 0.0) for each in terms) for name in names}


def _torch_optimizer(method: Method, train: TrainConfig) -> torch.optim.Optimizer:
    groups = param_groups(method)
    if train.optimizer == "sgd":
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
        self.named_losses: dict[str, float] = {}  # of the last step

    def scale_lr(self, factor: float) -> None:
        """Set each group's learning rate to `factor` times the rate that it started with."""
        for group, rate in zip(self.inner.param_groups, self._rates, strict=True):
            group["lr"] = rate * factor

    def step(self, batches: Sequence[Batch]) -> float:
        """Take one step on these batches together, and return their mean loss."""
        method = self.method
        named: dict[str, float] = {}
        loss = backpropagate(method, batches, self.scaler.scale, named)
        if self.processes.size > 1:
            self.scaler.scale(torch.zeros((), device=method.device))  # in case it had no batch
            images = sum(len(batch.seen_idx) for batch in batches)
            loss, named = average_gradients(method, loss, named, images, self.processes)
        if not math.isfinite(loss):
            raise ScoreError(
                f"The training loss is {'NaN' if math.isnan(loss) else 'infinite'}. "
                "Lower train.lr, or set precision=float32."
            )
        if self.train.clip_norm is not None:
            self.scaler.unscale_(self.inner)
            torch.nn.utils.clip_grad_norm_(method.parameters(), self.train.clip_norm)
        self.scaler.step(self.inner)
        self.scaler.update()
        self.inner.zero_grad()

        self.steps, self.named_losses = self.steps + 1, named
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

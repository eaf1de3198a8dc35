"""The processes that share one run, as `torchrun` or a Slurm job starts them.

Every collective operation here starts with the same all-gather. A process that fails sends its
error through that all-gather, so the others learn of it wherever they are and do not hang.
"""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from czsl_bench.errors import ConfigError
from czsl_bench.runtime.environment import is_distributed

T = TypeVar("T")

_TIMEOUT = timedelta(hours=2)  # one machine may have a whole cache to fill while the others wait


class _PeerFailed(Exception):
    """Carries the error of another process."""


@dataclass(frozen=True)
class Processes:
    """By default, a single process. Only the main process reads or writes a run's folder."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0  # among the processes of this machine
    local_size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        """Return this process's part of some work."""
        return items[self.rank :: self.size]

    def own_rows(self, count: int) -> slice:
        """Return this process's stretch of `count` rows, in the order in which `gather` joins."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather(self, rows: Tensor) -> Tensor:
        """Concatenate every process's rows, by rank. Gradients flow back to their own process."""
        if self.size == 1:
            return rows
        counts = self.all_gather(len(rows))
        before, after = sum(counts[: self.rank]), sum(counts[self.rank + 1 :])
        return _Sum.apply(F.pad(rows, (0, 0) * (rows.ndim - 1) + (before, after)), self)

    def all_gather(self, value: T) -> list[T]:
        """Return every process's value, by rank."""
        answers = self._exchange(value)
        for answer in answers:
            if isinstance(answer, _PeerFailed):
                raise answer
        return answers

    def barrier(self) -> None:
        self.all_gather(None)

    def run_on_main(self, work: Callable[[], T]) -> T:
        """Do `work` in the main process alone, and return its result in every process."""
        if self.size == 1:
            return work()
        result: Any = work() if self.is_main else None
        with self._collective() as operations:
            return operations.broadcast_object_list([result])[0]

    @torch.no_grad()
    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor with its sum over the processes."""
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        with self._collective() as operations:
            sums = operations.reduce(flat, "sum").split([tensor.numel() for tensor in tensors])
        for tensor, total in zip(tensors, sums, strict=True):
            tensor.copy_(total.view(tensor.shape))

    @torch.no_grad()
    def broadcast(self, tensors: Sequence[Tensor]) -> None:
        """Give each tensor the value that it has in the main process."""
        with self._collective() as operations:
            for tensor in tensors:
                tensor.copy_(operations.broadcast(tensor.contiguous()))

    def attempt(
        self, work: Callable[[], T], explain: Callable[[Exception], Exception]
    ) -> T | Exception:
        """Return what `work` does or, if it fails in any process, the explained error in all."""
        try:
            result = work()
            self.barrier()
        except _PeerFailed as failed:
            return failed.args[0]
        except Exception as error:
            explained = explain(error)
            self._exchange(_PeerFailed(explained))
            return explained
        return result

    def _exchange(self, value: Any) -> list[Any]:
        if self.size == 1:
            return [value]
        with self._operations() as operations:
            return operations.gather_object([value])

    @contextmanager
    def _collective(self) -> Iterator[Any]:
        self.barrier()
        with self._operations() as operations:
            yield operations

    @contextmanager
    def _operations(self) -> Iterator[Any]:
        """A failure in mid-exchange leaves the processes out of step, so it ends the command."""
        from accelerate.utils import operations

        try:
            yield operations
        except Exception as error:
            raise SystemExit(
                f"czsl-bench: error: process {self.rank} lost touch with the others ({error}). "
                "Repeat the command, without --force, to go on."
            ) from error


class _Sum(torch.autograd.Function):
    """The sum of a tensor over the processes. Its gradient is the sum of their gradients."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, processes: Processes) -> Tensor:
        ctx.processes, total = processes, tensor.clone()
        processes.all_reduce([total])
        return total

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _Sum.apply(gradients[0], ctx.processes), None


SINGLE_PROCESS = Processes()


def init_processes(devices: Sequence[torch.device]) -> Processes:
    """Connect to the processes that were started with this one, for runs on `devices`."""
    if not is_distributed():
        return SINGLE_PROCESS
    names = {str(device) for device in devices}
    if names not in ({"cpu"}, {"cuda"}):
        raise ConfigError(
            f"Several processes can't share device={' and '.join(sorted(names))}. Set device=cpu, "
            "or device=cuda and choose the GPUs with CUDA_VISIBLE_DEVICES."
        )
    if missing := [name for name in ("RANK", "MASTER_ADDR") if name not in os.environ]:
        raise ConfigError(
            f"WORLD_SIZE is set, and {missing[0]} is not. Start several processes with torchrun, "
            "or unset WORLD_SIZE to run in one."
        )
    processes, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", "1")), torch.cuda.device_count()
    # Slurm may show each task its own GPU alone, and torchrun never does.
    if names == {"cuda"} and "TORCHELASTIC_RUN_ID" in os.environ and processes > gpus:
        raise ConfigError(
            f"{processes} processes need a GPU each, and this machine has {gpus}. "
            "Lower --nproc-per-node, or set device=cpu."
        )
    return _initialised(cpu=names == {"cpu"})


@cache
def _initialised(cpu: bool) -> Processes:
    from accelerate import PartialState

    state = PartialState(cpu=cpu, timeout=_TIMEOUT)  # on CUDA, it gives each process its GPU
    atexit.register(state.destroy_process_group)
    local_size = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return Processes(
        state.process_index, state.num_processes, state.local_process_index, local_size
    )

"""Chooses the device, precision and memory budget from the hardware."""

import os
import platform
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor

from czsl_bench.errors import ConfigError
from czsl_bench.runtime.attributes import temporarily
from czsl_bench.runtime.memory import GB, MemoryBudget


@dataclass(frozen=True)
class Compute:
    """Where and how a run computes. Weights stay float32; `precision` is autocast's."""

    device: torch.device = torch.device("cpu")  # noqa: RUF009 - a device is immutable
    precision: str = "float32"
    memory: int = 8 * GB  # bytes that activations may take

    @property
    def budget(self) -> MemoryBudget:
        return MemoryBudget(self.memory)

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32 if self.precision == "tf32" else getattr(torch, self.precision)

    def autocast(self) -> AbstractContextManager[Any]:
        """Return a context in which matrix products run at the chosen precision."""
        if self.dtype == torch.float32:
            return full_precision(self.device, tf32=self.precision == "tf32")
        return torch.autocast(self.device.type, self.dtype)

    def within_free_memory(self) -> "Compute":
        """Halve a GPU's budget until it is at most half of what is free, beside other jobs."""
        if self.device.type != "cuda":
            return self
        free, _ = torch.cuda.mem_get_info(self.device)
        free += torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        memory = self.memory
        while 2 * memory > max(free, 2):
            memory //= 2
        return replace(self, memory=memory)

    def describe(self) -> dict[str, Any]:
        """Return the hardware, for a result record."""
        cuda = self.device.type == "cuda"
        name = torch.cuda.get_device_name(self.device) if cuda else _processor()
        return {"device": self.device.type, "name": name, "threads": torch.get_num_threads()}


@contextmanager
def full_precision(device: torch.device, tf32: bool = False) -> Iterator[None]:
    """Turn autocast off, and TF32 unless it is asked for."""
    with torch.autocast(device.type, enabled=False), tf32_allowed(device, tf32):
        yield


@contextmanager
def tf32_allowed(device: torch.device, allowed: bool) -> Iterator[None]:
    """Say whether a CUDA device may round float32 matrix products and convolutions to TF32."""
    if device.type != "cuda":
        yield
        return
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    with temporarily(matmul, allow_tf32=allowed), temporarily(cudnn, allow_tf32=allowed):
        yield


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to the device. A plain `to` would wait for all of a GPU's queued work."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=device.type not in ("cpu", "mps"))


def unusable_gpu() -> str | None:
    """Name an NVIDIA GPU that is present and not hidden, if torch can't use one."""
    if torch.cuda.is_available() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
        return listed.stdout.partition("\n")[0].strip() or None
    return None


def choose_compute(
    device: str = "auto", precision: str = "auto", memory_gb: float | None = None
) -> Compute:
    """Resolve each "auto" (or None) from the hardware, and refuse a device that is not there."""
    chosen = _choose_device(device)
    if precision == "auto":
        precision = _fastest_precision(chosen)
    if precision == "tf32" and chosen.type != "cuda":
        raise ConfigError("precision=tf32 needs a CUDA GPU. Set precision=float32.")
    memory = _total_memory(chosen) // 3 if memory_gb is None else int(memory_gb * GB)
    return Compute(chosen, precision, memory)


def _choose_device(name: str) -> torch.device:
    available = ["cpu"]
    if torch.backends.mps.is_available():
        available = ["mps", *available]
    if torch.cuda.is_available():
        available = ["cuda", *(f"cuda:{i}" for i in range(torch.cuda.device_count())), *available]
    if name != "auto" and name not in available:
        raise ConfigError(
            f"device={name} is not available here. Choose one of: auto, {', '.join(available)}."
        )
    return torch.device(available[0] if name == "auto" else name)


def _fastest_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.get_device_capability(device)[0] >= 8 else "float16"
    return "bfloat16" if device.type == "cpu" and has_native_bfloat16() else "float32"


def has_native_bfloat16() -> bool:
    """A CPU without the instructions for it is several times slower in bfloat16 than in float32."""
    probes = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return any(getattr(torch.cpu, probe, bool)() for probe in probes)


def _total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # a container's limit, where there is one
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()

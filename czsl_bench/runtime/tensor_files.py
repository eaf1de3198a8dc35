"""Safetensors files that are written atomically and carry a checksum."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from czsl_bench.errors import WeightsError
from czsl_bench.runtime.files import atomic_path


class DamagedFile(WeightsError):
    """A tensor file that is cut short or altered."""


def save_tensors(path: Path, tensors: Mapping[str, Tensor], about: Any = None) -> None:
    """Save tensors, with `about` as JSON beside them."""
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(about)
    with atomic_path(path) as temporary:
        temporary.touch()
        mode = temporary.stat().st_mode  # by the umask; safetensors would make the file private
        try:
            save_file(on_cpu, temporary, {"about": text, "crc32": _checksum(on_cpu, text)})
        except SafetensorError as error:  # how that library reports a full disk
            raise OSError(str(error)) from error
        temporary.chmod(mode)


def load_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """Return a file's memory-mapped tensors, and what was saved about them."""
    with _opened(path) as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        metadata = file.metadata() or {}
        if metadata.get("crc32") != _checksum(tensors, metadata.get("about", "")):
            raise ValueError("its checksum does not match")
        return tensors, json.loads(metadata["about"])


def read_about(path: Path) -> Any:
    """Return what was saved about a file's tensors, from its header and without the checksum."""
    with _opened(path) as file:
        return json.loads((file.metadata() or {}).get("about", ""))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (OSError, SafetensorError, ValueError) as error:
        raise DamagedFile(
            f"{path} is missing or damaged: {error}. Restore it, or repeat the run with --force."
        ) from error


def _checksum(tensors: Mapping[str, Tensor], text: str) -> str:
    crc = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode(), crc)
        crc = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, crc)
    return str(crc)

"""Checkpoints: all state that training changes, and no frozen weight."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from czsl_bench.errors import WeightsError
from czsl_bench.method import Method
from czsl_bench.runtime.tensor_files import DamagedFile, load_tensors, save_tensors

log = logging.getLogger("czsl_bench")

FORMAT = 1
State = dict[str, Tensor]


def _changing(method: Method) -> State:
    """Trained parameters, and the persistent buffers outside the backbone's frozen modules."""
    frozen = {
        id(buffer)
        for module in method.backbone.modules()
        if not any(param.requires_grad for param in module.parameters())
        for buffer in module.buffers(recurse=False)
    }
    persistent = method.state_dict().keys()
    return {name: param for name, param in method.named_parameters() if param.requires_grad} | {
        name: buffer
        for name, buffer in method.named_buffers()
        if name in persistent and id(buffer) not in frozen
    }


def changing_buffers(method: Method) -> list[Tensor]:
    """Return what training changes without a gradient, such as BatchNorm's statistics."""
    return [value for value in _changing(method).values() if not isinstance(value, nn.Parameter)]


def trained_state(method: Method) -> State:
    """Return a copy, on the CPU, of all that training changes."""
    return {name: value.detach().to("cpu", copy=True) for name, value in _changing(method).items()}


@torch.no_grad()
def restore_state(method: Method, state: Mapping[str, Tensor]) -> None:
    """Load what `trained_state` returned; anything missing, extra or reshaped is an error."""
    own = _changing(method)
    shapes = [{(name, value.shape) for name, value in each.items()} for each in (own, state)]
    if differing := sorted({name for name, _ in shapes[0] ^ shapes[1]}):
        raise WeightsError(
            f"The checkpoint does not fit the method, first at {differing[0]!r}. "
            "If the method's code has changed, train again with --force."
        )
    for name, value in own.items():
        value.copy_(state[name])


def save_checkpoint(path: Path, state: Mapping[str, Tensor], about: Mapping[str, Any]) -> None:
    save_tensors(path, state, {"format": FORMAT, **about})


def load_checkpoint(path: Path) -> tuple[State, dict[str, Any]]:
    state, about = load_tensors(path)
    if about.pop("format") > FORMAT:
        raise WeightsError(f"{path} is from a newer czsl-bench. Upgrade to open it.")
    return state, about


class ResumePoints:
    """The last two states of an unfinished training, in files that start with `stem`."""

    def __init__(self, stem: Path) -> None:
        self.stem = stem

    def _newest_first(self) -> list[Path]:
        return sorted(self.stem.parent.glob(f"{self.stem.name}-step*.safetensors"), reverse=True)

    def exist(self) -> bool:
        return bool(self._newest_first())

    def save(self, step: int, parts: Mapping[str, State], about: Mapping[str, Any]) -> None:
        tensors = {
            f"{p}/{name}": value for p, state in parts.items() for name, value in state.items()
        }
        path = self.stem.with_name(f"{self.stem.name}-step{step:09d}.safetensors")
        save_checkpoint(path, tensors, about)
        before = next((other for other in self._newest_first() if other < path), None)
        for other in set(self._newest_first()) - {path, before}:
            other.unlink()

    def load(self) -> tuple[dict[str, State], dict[str, Any]] | None:
        """Return the newest state that is whole, if there is one."""
        return next(self._whole(), None)

    def _whole(self) -> Iterator[tuple[dict[str, State], dict[str, Any]]]:
        for path in self._newest_first():
            try:
                tensors, about = load_checkpoint(path)
            except DamagedFile:
                log.warning("The checkpoint %s is damaged; going back to before it.", path)
                continue
            parts: dict[str, State] = {}
            for key, value in tensors.items():
                part, _, name = key.partition("/")
                parts.setdefault(part, {})[name] = value.clone()
            yield parts, about

    def clear(self) -> None:
        for path in self._newest_first():
            path.unlink()

"""Checkpoints: all state that training changes, and no frozen weight."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from czsl_bench.errors import WeightsError
from czsl_bench.method import Method
from czsl_bench.runtime.tensor_files import DamagedFile, load_tensors, save_tensors

log = logging.getLogger("czsl_bench")

FORMAT = 1
State = dict[str, Tensor]


class ForeignCheckpoint(WeightsError):
    """A checkpoint that another run wrote."""


def _changing(method: Method) -> State:
    """Trained parameters, and the persistent buffers outside the backbone's frozen modules."""
    frozen = {
        id(buffer)
        for module in method.backbone.modules()
        for buffer in module.buffers(recurse=False)
        if not any(param.requires_grad for param in module.parameters())
    }
    trained = {name: param for name, param in method.named_parameters() if param.requires_grad}
    persistent = method.state_dict().keys()
    return trained | {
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


@torch.no_grad()
def initialise_from(method: Method, state: Mapping[str, Tensor]) -> list[Tensor]:
    """Load another run's checkpoint into a new method, and return the tensors that it set.

    The method may have more tensors than the checkpoint, and need not train those that it shares.
    """
    own = method.state_dict(keep_vars=True)
    for name, value in state.items():
        if name not in own:
            raise WeightsError(
                f"train.init_from: the checkpoint holds {name!r}, which this method does not have. "
                "Start from a run of this method, or of one that it extends."
            )
        if own[name].shape != value.shape:
            raise WeightsError(
                f"train.init_from: {name!r} has shape {tuple(value.shape)} in the checkpoint, and "
                f"{tuple(own[name].shape)} here. Use that run's backbone, vocabulary and sizes."
            )
    if new := _changing(method).keys() - state.keys():
        log.info("train.init_from leaves %d tensors as built, such as %s.", len(new), min(new))
    return [own[name].copy_(value) for name, value in state.items()]


def save_checkpoint(path: Path, state: Mapping[str, Tensor], about: Mapping[str, Any]) -> None:
    save_tensors(path, state, {"format": FORMAT, **about})


def load_checkpoint(
    path: Path, owner: Mapping[str, Any] | None = None
) -> tuple[State, dict[str, Any]]:
    """Return the tensors and what was saved about them, which must not contradict `owner`."""
    state, about = load_tensors(path)
    if not isinstance(about, dict) or "format" not in about:
        raise DamagedFile(f"{path} is no checkpoint of czsl-bench. Restore the run's own.")
    if about.pop("format") > FORMAT:
        raise WeightsError(f"{path} is from a newer czsl-bench. Upgrade to open it.")
    for key, expected in (owner or {}).items():
        if about.get(key, expected) != expected:
            raise ForeignCheckpoint(
                f"{path} belongs to another run: its {key} is {about[key]}, not {expected}. "
                "Restore the run's own, or run again with --force."
            )
    return state, about


class ResumePoint(NamedTuple):
    """All that a training needs to go on."""

    parts: dict[str, State]  # the weights now, the best so far, and the optimiser's moments
    about: dict[str, Any]

    def save(self, path: Path, owner: Mapping[str, Any]) -> None:
        tensors = {
            f"{part}/{name}": value
            for part, state in self.parts.items()
            for name, value in state.items()
        }
        save_checkpoint(path, tensors, {**self.about, **owner})

    @classmethod
    def load(cls, path: Path, owner: Mapping[str, Any]) -> Self:
        tensors, about = load_checkpoint(path, owner)
        parts: dict[str, State] = {}
        for key, value in tensors.items():
            part, _, name = key.partition("/")
            parts.setdefault(part, {})[name] = value.clone()
        return cls(parts, about)

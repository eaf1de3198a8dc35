"""The checkpoint of a method's own release that `train.init_from` names."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from czsl_bench.backbones import openai_weights
from czsl_bench.backbones.places import first_line
from czsl_bench.config import TrainConfig
from czsl_bench.data.layout import Dataset
from czsl_bench.errors import BenchError, WeightsError, is_out_of_memory
from czsl_bench.method import Method
from czsl_bench.records import RECORD_FILE, Imported
from czsl_bench.registry import Registry
from czsl_bench.release import Release
from czsl_bench.runtime.files import hash_file, user_path
from czsl_bench.training.build import method_class
from czsl_bench.training.checkpoints import State, trained_state

_ROUNDING = 1e-3  # of a tensor's norm; the releases keep CLIP in float16
_SAME_SETTINGS = "Give a file of the unchanged release, and the settings that it trained with."
_OPENAI_LAYER = openai_weights.OPEN_CLIP_LAYER.replace("visual.", "backbone.image.inner.")


def names_a_file(init_from: str) -> bool:
    path = user_path(init_from)
    return path.name != RECORD_FILE and os.path.isfile(path)  # noqa: PTH113 - any text is safe


@dataclass(frozen=True, eq=False)
class SourceCheckpoint:
    """A release's checkpoint, as the start of a run on `target`. It has a `SourceRun`'s members.

    The file does not say which images it was trained on, so leaks can't be checked.
    """

    path: Path
    target: Dataset
    used_images = None
    knows_unseen_pairs = False

    @cached_property
    def imported(self) -> Imported:
        return Imported(file=self.path.name, sha256=hash_file(self.path))

    @property
    def name(self) -> str:
        return f"{self.imported.file}@{self.imported.sha256[:12]}"

    def checked_target(self, allow_flaws: bool) -> Dataset:
        return self.target

    def side_information(self, train_images: int) -> list[str]:
        return []

    def settings(self, method: type[Method], registry: Registry) -> dict[str, Any]:
        """Return the settings that the file implies, or refuse another method's file."""
        folder = self.path.parent
        if self.path.suffix in (".st", ".safetensors") and (folder / RECORD_FILE).exists():
            raise WeightsError(f"train.init_from: that file belongs to a run. Name {folder}.")
        release = self._release()
        try:
            if not _reads_releases(method):
                release.refuse(f"{method.__name__} reads no release's checkpoints. Name a run.")
            return method.release_settings(release)
        except WeightsError as error:
            if fitting := " or ".join(sorted(set(_methods_that_fit(release, registry)))):
                raise WeightsError(f"{error} It looks like a checkpoint of {fitting}.") from error
            raise

    def state(self, method: Method, train: TrainConfig) -> State:
        """Return all that the method trains, with nothing missing and nothing left over."""
        release = self._release()
        try:
            given = method.from_release(release)
        except RuntimeError as error:  # tensors of odd shapes can't be joined or split
            if is_out_of_memory(error):
                raise
            release.refuse(f"{first_line(error)}. Give a file of the unchanged release.")
        state = trained_state(method)
        others = {name: tensor for name, tensor in given.items() if name not in state}
        frozen = {name: tensor for name, tensor in others.items() if name.startswith("backbone.")}
        _require_same_backbone(release, frozen, method)
        for name, own in state.items():
            own.copy_(_fitting(release, name, given.get(name), own, method))
        unused = [release.origin(others[name]) or name for name in others if name not in frozen]
        if left_over := [*release.left, *unused]:
            release.refuse(f"{left_over[0]} is left over. {_SAME_SETTINGS}")
        return state

    def _release(self) -> Release:
        return Release(self.path, self.target.attrs, self.target.objs)


def _reads_releases(method: type[Method]) -> bool:
    return method.from_release is not Method.from_release


def _methods_that_fit(release: Release, registry: Registry) -> Iterator[str]:
    """Name the built-in methods that recognise the file."""
    for entry in registry.entries("methods"):
        with suppress(BenchError):
            if entry.is_built_in and _reads_releases(method := method_class(entry)):
                method.release_settings(release)
                yield method.__name__


def _require_same_backbone(release: Release, frozen: State, method: Method) -> None:
    own = method.state_dict()
    for name, given in frozen.items():
        ours = own.get(name)
        if ours is not None and name.endswith("text_tower.positional_embedding"):
            ours = ours[: len(given)]  # the releases cut CLIP's context to their prompts' length
        if ours is None or not _is_close(given, ours):
            held = openai_weights.ancestor(frozen.get(_OPENAI_LAYER))
            is_other = held and held != method.backbone.name
            advice = f"--backbone {held}" if is_other else "the backbone that it was trained on"
            release.refuse(
                f"its {release.origin(given) or name} is not that of {method.backbone.name}. "
                f"Give {advice}, at its own image size."
            )


def _is_close(given: Tensor, own: Tensor) -> bool:
    own = own.cpu().float()
    return given.shape == own.shape and bool((given - own).norm() <= _ROUNDING * own.norm())


def _fitting(
    release: Release, name: str, given: Tensor | None, own: Tensor, method: Method
) -> Tensor:
    """Return the file's tensor, if it can replace the method's own."""
    if given is None:
        release.refuse(f"it has nothing for {name}. {_SAME_SETTINGS}")
    name = release.origin(given) or name
    if given.shape != own.shape:
        text = method.backbone.text_tower
        width = f", and the text of {method.backbone.name} is {text.width} wide" if text else ""
        release.refuse(
            f"{name} has shape {list(given.shape)}, not {list(own.shape)}. Here there are "
            f"{len(release.attrs)} attributes and {len(release.objs)} objects{width}. "
            "Give the dataset and the backbone that it was trained on."
        )
    if not given.isfinite().all():
        release.refuse(f"{name} is not finite. Take a checkpoint from before training diverged.")
    return given

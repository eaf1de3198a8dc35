"""Reads the tensors of a checkpoint that other code saved. No file runs code."""

import json
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from czsl_bench.backbones.torchscript import is_torchscript, read_torchscript
from czsl_bench.errors import WeightsError, is_out_of_memory
from czsl_bench.runtime.files import refuse_lfs_pointer

Tensors = dict[str, Tensor]

# Where open_clip, Lightning, PyTorch's tutorial and most training scripts keep the model.
_MODEL_KEYS = ("state_dict", "model_state_dict", "model", "net", "module")
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")  # of DataParallel and torch.compile


def read_checkpoint(path: Path) -> dict[Any, Any]:
    """Return what a safetensors file, an index of shards or a torch file holds."""
    if not path.is_file():
        raise WeightsError(f"There is no file {path}. Check the path.")
    refuse_lfs_pointer(path, WeightsError)
    try:
        content = _read(path)
    except WeightsError:
        raise
    except Exception as error:  # a damaged file can raise nearly anything
        if is_out_of_memory(error):
            raise
        raise WeightsError(
            f"{path} can't be read as a checkpoint: {_reason(error)}. Copy it again if it is cut "
            "short, or save its weights with torch.save(model.state_dict(), FILE)."
        ) from error
    if not isinstance(content, dict):
        raise WeightsError(
            f"{path} holds no named tensors. If it is a whole pickled model, which only its own "
            "code can open, save it again with torch.save(model.state_dict(), FILE)."
        )
    return content


def model_tensors(checkpoint: Mapping[Any, Any]) -> Tensors:
    """Return the model's tensors, without the optimiser's state and the wrappers' prefixes."""
    for key in _MODEL_KEYS:
        if isinstance(checkpoint.get(key), dict):
            return model_tensors(checkpoint[key])
    return named_tensors(checkpoint)


def named_tensors(checkpoint: Mapping[Any, Any]) -> Tensors:
    """Return all tensors but the optimiser's. Those in nested dicts get dotted names."""
    return {_WRAPPERS.sub("", name): tensor for name, tensor in _named(checkpoint, "")}


def first_difference(given: Mapping[str, Tensor], needed: Mapping[str, Tensor]) -> str | None:
    """Describe the first tensor of a file that has another shape, is missing or is left over."""
    for name, tensor in needed.items():
        if name in given and given[name].shape != tensor.shape:
            return f"{name} has shape {list(given[name].shape)}, not {list(tensor.shape)}"
    if missing := [name for name in needed if name not in given]:
        return f"{missing[0]} is missing"
    if left_over := [name for name in given if name not in needed]:
        return f"{left_over[0]} is left over"
    return None


def _read(path: Path) -> Any:
    if path.name.endswith(".index.json"):
        shards = sorted(shard_names(path))
        return {k: v for shard in shards for k, v in read_checkpoint(path.parent / shard).items()}
    if path.suffix.lower() == ".safetensors":
        return load_file(path)
    if is_torchscript(path):
        return read_torchscript(path)
    # What other libraries have told torch to allow must not decide how a file is read.
    allowed = torch.serialization.get_safe_globals()
    torch.serialization.clear_safe_globals()
    try:
        return _read_with_stand_ins(path)
    finally:
        torch.serialization.add_safe_globals(allowed)


def _read_with_stand_ins(path: Path) -> Any:
    is_archive = zipfile.is_zipfile(path)  # as torch has written since 1.6
    others = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_archive else []
    stand_ins: list[Any] = [
        (_AnyDict if name.lower().endswith("dict") else _Skipped, name) for name in others
    ]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(path, map_location="cpu", weights_only=True, mmap=is_archive)


def shard_names(index: Path) -> set[str]:
    """Return the files that transformers' index of a large checkpoint lists."""
    return {Path(name).name for name in json.loads(index.read_bytes())["weight_map"].values()}


class _Skipped:
    """Stands in for any class or function that a file names, such as NumPy's or argparse's."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _AnyDict:
    """Stands in for a subclass of dict, since torch's loader fills only plain ones."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


def _named(content: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Tensor]]:
    for key, value in content.items():
        if isinstance(value, Tensor):
            yield f"{prefix}{key}", value.detach()
        elif isinstance(value, dict) and not str(key).startswith("optim"):
            yield from _named(value, f"{prefix}{key}.")


def _reason(error: Exception) -> str:
    """Return the cause in one line. torch wraps it in advice to let the file run code."""
    if isinstance(error, pickle.UnpicklingError) and error.__context__:
        return _reason(error.__context__)  # type: ignore[arg-type]
    return re.split(r"\. |\n", str(error).strip())[0].rstrip(".")[:200] or "it ends too early"

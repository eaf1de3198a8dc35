"""A model's files, in a folder or in a Hugging Face repository."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from czsl_bench.backbones.weight_files import shard_names
from czsl_bench.errors import BenchError, WeightsError, is_out_of_memory
from czsl_bench.runtime.files import reading, refuse_lfs_pointer

# What open_clip and transformers call their weights, in the order of preference.
_WEIGHTS = (
    "open_clip_model.safetensors",
    "open_clip_pytorch_model.bin",
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")


class Place:
    def __init__(self, name: str, address: str) -> None:
        self.name, self.address = name, address  # the address is as open_clip and timm spell it

    def __str__(self) -> str:
        return self.name

    def find(self, name: str) -> Path | None:
        """Return the file of that name, if there is one."""
        raise NotImplementedError

    def weights(self) -> Path:
        raise NotImplementedError

    def config(self, name: str) -> dict[str, Any]:
        """Return a JSON file's settings; none if there is no such file."""
        path = self.find(name)
        if path is None:
            return {}
        refuse_lfs_pointer(path, WeightsError)
        try:
            with reading(path):
                return dict(json.loads(path.read_bytes()))
        except (TypeError, ValueError, RecursionError) as error:
            raise WeightsError(f"{path} is no JSON object: {error}. Restore the file.") from error

    def _first_of(self, names: Sequence[str]) -> Path | None:
        return next(filter(None, map(self.find, names)), None)


class Folder(Place):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path), f"local-dir:{path}")
        self.path = path

    def find(self, name: str) -> Path | None:
        return self.path / name if (self.path / name).is_file() else None

    def weights(self) -> Path:
        if usual := self._first_of(_WEIGHTS):
            return usual
        with reading(self.path):
            files = sorted(file for file in self.path.iterdir() if file.suffix in _SUFFIXES)
        if not files:
            raise WeightsError(
                f"{self.path} has no weights, such as model.safetensors. Name the folder that "
                "transformers or open_clip saved the model in."
            )
        if len(files) > 1:
            raise WeightsError(
                f"{self.path} has {len(files)} checkpoints. Name one, as --backbone {files[-1]}."
            )
        return files[0]


class Repository(Place):
    def __init__(self, name: str) -> None:
        super().__init__(name, f"hf-hub:{name}")

    def find(self, name: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        with downloading(str(self)):
            # The cache spares a request, works offline, and also knows which files are absent.
            if (cached := try_to_load_from_cache(self.name, name)) is not None:
                return Path(cached) if isinstance(cached, str) else None
            try:
                return Path(hf_hub_download(self.name, name))
            except errors.LocalEntryNotFoundError as error:
                # A mirror's plain 404 arrives like this. With no answer, the file may well exist.
                response = getattr(error.__cause__, "response", None)
                if getattr(response, "status_code", None) != 404:
                    raise
                return None
            except errors.EntryNotFoundError:
                return None

    def weights(self, names: Sequence[str] = _WEIGHTS) -> Path:
        path = self._first_of(names)
        if path is None:
            raise WeightsError(
                f"{self} has none of {', '.join(names)}. Download its checkpoint, and name "
                "that file with --backbone."
            )
        for shard in shard_names(path) if path.suffix == ".json" else ():
            self.find(shard)
        return path


@contextmanager
def downloading(name: str) -> Iterator[None]:
    """Turn any failure to download a backbone into a message with the alternatives."""
    try:
        yield
    except BenchError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise WeightsError(
            f"The weights of backbone {name!r} can't be had: {first_line(error)}\n"
            "Check the name and the connection to huggingface.co, or use a local copy "
            "(--backbone FILE_OR_FOLDER) or another backbone (`czsl-bench list backbones`). "
            "To try the architecture untrained, add backbone.random_weights=true."
        ) from error


def first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]

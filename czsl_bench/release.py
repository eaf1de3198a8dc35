"""A checkpoint that a method's own release saved, as `Method.from_release` reads it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from torch import Tensor

from czsl_bench.backbones.checkpoint import clip_weights
from czsl_bench.backbones.weight_files import Tensors, named_tensors, read_checkpoint
from czsl_bench.errors import WeightsError

# How the names of open_clip's model start in a method's `backbone`.
_CLIP_NAMES = {
    "visual.": "image.inner.",
    "transformer.resblocks.": "text_tower.blocks.",
    "ln_final.": "text_tower.norm.",
    "text_projection": "text_tower.projection",
    "token_embedding.": "text_tower.token_embedding.",
    "positional_embedding": "text_tower.positional_embedding",
}


class Release:
    """The file's tensors, by dotted name. Each must be taken or skipped once.

    No release stores its labels. `attrs` and `objs` are the dataset's, sorted as the rows are.
    """

    def __init__(self, path: Path, attrs: Sequence[str], objs: Sequence[str]) -> None:
        self.path, self.attrs, self.objs = path, attrs, objs
        self.content = read_checkpoint(path)  # all that was saved, tensor or not
        self.left = named_tensors(self.content)  # not yet taken or skipped
        self._first = next(iter(self.left), None)
        self._origins = {id(tensor): (name, tensor) for name, tensor in self.left.items()}

    def __contains__(self, name: str) -> bool:
        """Say whether a tensor of that name is left, or any in a module of that name."""
        return bool(self._under(name))

    def __getitem__(self, name: str) -> Tensor:
        """Look at a tensor without taking it."""
        if name not in self.left:
            found = f"Its first tensor is {self._first}" if self._first else "It has no tensors"
            self.refuse(f"{name} is missing. {found}.")
        return self.left[name]

    def take(self, name: str) -> Tensor:
        tensor = self[name]
        del self.left[name]
        return tensor

    def renamed(self, names: Mapping[str, str], old: str = "", new: str = "") -> Tensors:
        """Take tensors or whole modules, and return them under the method's names.

        `names` maps the release's to the method's. They start with `old` and with `new`.
        """
        return {
            new + ours + name.removeprefix(old + theirs): self.take(name)
            for theirs, ours in names.items()
            for name in self._under(old + theirs) or [old + theirs]
        }

    def skip(self, *names: str) -> None:
        """Pass over tensors or whole modules, where the file has them."""
        for name in names:
            for each in self._under(name):
                del self.left[each]

    def count(self, module_list: str) -> int:
        """Return the length of a numbered list of modules."""
        return len({name[len(module_list) :].split(".")[1] for name in self._under(module_list)})

    def clip(self, module: str) -> Tensors:
        """Take a CLIP in OpenAI's or transformers' layout, as the method's `backbone`.

        The tensors that the method does not train are then compared with the run's backbone.
        """
        given = {name[len(module) + 1 :]: self.take(name) for name in self._under(module)}
        state = {}
        for name, tensor in clip_weights(given).items():
            name = name.removeprefix("text.")
            start = next((start for start in _CLIP_NAMES if name.startswith(start)), "")
            rest = name.removeprefix(start)
            if start == "transformer.resblocks.":
                rest = rest.replace(".", ".inner.", 1)
            if name != "logit_scale":  # the backbone has it as a plain number
                state[f"backbone.{_CLIP_NAMES.get(start, '')}{rest}"] = tensor
        return state

    def origin(self, tensor: Tensor) -> str | None:
        """Return a tensor's name in the file, unless it was computed from the file's."""
        return self._origins[id(tensor)][0] if id(tensor) in self._origins else None

    def refuse(self, reason: str) -> NoReturn:
        raise WeightsError(f"train.init_from: {self.path} does not fit the method: {reason}")

    def _under(self, name: str) -> list[str]:
        return [each for each in self.left if each == name or each.startswith(f"{name}.")]

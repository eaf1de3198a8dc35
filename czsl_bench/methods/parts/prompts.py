"""Prompts: written out in word pieces, or with one soft vector for each primitive."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from czsl_bench.api import EMPTY, Task, TextTower, join

PREFIX = "a photo of"


class Textual(NamedTuple):
    """The text features of some pairs, and of all attributes and objects."""

    pairs: Tensor  # [P, 2]
    t_pair: Tensor
    t_attr: Tensor
    t_obj: Tensor


class WrittenPrompts(nn.Module):
    """The token ids of "{prefix} {attr} {obj}", "{prefix} {attr} object" and "{prefix} {obj}".

    They stay on the CPU, where joining them does not wait for a GPU.
    """

    prefix: Tensor
    attr_names: Tensor
    obj_names: Tensor
    filler: Tensor
    PARTS = ("prefix", "attr_names", "obj_names", "filler")

    def __init__(self, text: TextTower, task: Task, prefix: str = PREFIX) -> None:
        super().__init__()
        for part, names in zip(
            self.PARTS, ([prefix], task.attrs, task.objs, ["object"]), strict=True
        ):
            pieces = text.pieces(names, follows=part != "prefix")
            setattr(self, part, pieces.cpu())

    def pairs(self, pairs: Tensor) -> Tensor:
        attr_idx, obj_idx = pairs.cpu().unbind(dim=1)
        return join(self.prefix, self.attr_names[attr_idx], self.obj_names[obj_idx])

    def attrs(self) -> Tensor:
        return join(self.prefix, self.attr_names, self.filler)

    def objs(self) -> Tensor:
        return join(self.prefix, self.obj_names)


def word_embeddings(text: TextTower, phrase: str = PREFIX) -> Tensor:
    """Return the input embedding of each word piece of a phrase: [n, d]. The papers' C0."""
    return text.token_embedding(text.pieces([phrase])[0]).detach()


def name_embeddings(text: TextTower, names: Sequence[str]) -> Tensor:
    """Return each name's mean input embedding: [N, d]. The papers' E0."""
    pieces = text.pieces(names, follows=True)
    present = (pieces != EMPTY)[..., None]
    vectors = text.token_embedding(pieces.clamp(min=0)).detach()
    return (vectors * present).sum(dim=1) / present.sum(dim=1)


def primitive_embeddings(text: TextTower, task: Task) -> Tensor:
    """Return the table [A + O, d] of attributes, then objects."""
    return name_embeddings(text, task.attrs + task.objs)


def primitive_rows(pairs: Tensor, task: Task) -> Tensor:
    """Return each pair's two rows [P, 2] in a table of attributes, then objects."""
    return torch.stack([pairs[:, 0], task.num_attrs + pairs[:, 1]], dim=1)


def soft_prompts(context: Tensor, table: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
    """Build prompts in which prompt i is `context` [n, d], followed by `table[slots[i]]`.

    Return their token indices and the embedding table that these index, which are the text tower's
    two arguments: `text(*soft_prompts(...))`.
    """
    prefix = torch.arange(len(context), device=slots.device)[None]
    return join(prefix, slots + len(context)), torch.cat([context, table.to(context.dtype)])

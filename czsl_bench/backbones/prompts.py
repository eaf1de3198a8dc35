"""Prompts as rows of token indices, and the layouts in which many run through a tower at once.

A prompt's *body* is its tokens without the start, end and padding tokens, which the tower adds.
Bodies of several lengths share a tensor [N, L] by ending in `EMPTY`.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from czsl_bench.backbones.blocks import OpenClipBlock

EMPTY = -1


def pad_bodies(bodies: Sequence[Sequence[int]]) -> Tensor:
    """Return lists of indices as one tensor of bodies."""
    length = max(map(len, bodies))
    return torch.tensor([[*body, *[EMPTY] * (length - len(body))] for body in bodies]).long()


def join(*parts: Tensor) -> Tensor:
    """Join bodies side by side, closing the gaps. A part of one row goes into every prompt."""
    count = max(len(part) for part in parts)
    joined = torch.cat([part.expand(count, -1) for part in parts], dim=1)
    joined = joined.gather(1, (joined == EMPTY).int().argsort(dim=1, stable=True))
    return joined[:, : int((joined != EMPTY).sum(dim=1).max())]


def stack(*groups: Tensor) -> Tensor:
    """Put groups of bodies one below the other."""
    length = max(group.shape[1] for group in groups)
    pad = torch.nn.functional.pad
    return torch.cat([pad(group, (0, length - group.shape[1]), value=EMPTY) for group in groups])


class Layout:
    """Prompts as a flat list of token states [T, D] that ends with the N pooled ones.

    `ids` is [N, L], framed and padded; `pooled_at` is [N]. On a causal tower a token's state
    depends only on those before it, so with `share` each distinct prefix is kept once, and
    nothing after the pooled token at all.
    """

    def __init__(self, ids: Tensor, pooled_at: Tensor, *, causal: bool, share: bool) -> None:
        self.count, self.causal = len(ids), causal
        if share:
            ids = ids[:, : int(pooled_at.max()) + 1]
        positions = torch.arange(ids.shape[1], device=ids.device).expand_as(ids)
        cells = torch.arange(ids.numel(), device=ids.device).view_as(ids)
        pooled = positions == pooled_at[:, None]
        self.visible = positions <= pooled_at[:, None] if causal else None

        owner = cells  # the cell whose state each cell takes
        if share:
            owner = torch.where(positions < pooled_at[:, None], _first_with_prefix(ids), cells)
            owner = torch.where(positions > pooled_at[:, None], cells[pooled][:, None], owner)
        self.cells = torch.cat([cells[(owner == cells) & ~pooled], cells[pooled]])  # [T]
        state_of_cell = torch.zeros_like(cells).flatten()
        state_of_cell[self.cells] = torch.arange(len(self.cells), device=ids.device)
        self.states = state_of_cell[owner]  # [N, L]: each cell's index into the flat list
        self.ids, self.positions = ids.flatten()[self.cells], positions.flatten()[self.cells]

    def attend(self, block: OpenClipBlock, x: Tensor, *, pooled_only: bool) -> Tensor:
        """Return the attention half's output for all T states, or for the N pooled ones."""
        qkv = block.qkv(x)
        spread = qkv.index_select(0, self.states.flatten()).unflatten(0, self.states.shape)
        q, k, v = spread.chunk(3, dim=-1)  # [N, L, D] each
        if pooled_only:
            q = qkv[-self.count :, None, : x.shape[-1]]
            return block.output(block.mix(q, k, v, keep=self.visible)[:, 0])
        mixed = block.mix(q, k, v, causal=self.causal)
        return block.output(mixed.flatten(0, 1).index_select(0, self.cells))


def _first_with_prefix(ids: Tensor) -> Tensor:
    """For each cell of [N, L], return the first cell that ends the same run of tokens."""
    count, length = ids.shape
    rows = torch.arange(count, device=ids.device)
    first_row, columns = torch.zeros_like(rows), []
    for position in range(length):
        key = ids[:, position] * count + first_row
        group = key.unique(return_inverse=True)[1]
        first_row = rows.new_full((count,), count).scatter_reduce(0, group, rows, "amin")[group]
        columns.append(first_row * length + position)
    return torch.stack(columns, dim=1)

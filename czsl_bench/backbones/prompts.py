"""Prompts as rows of token indices, and their packing for one pass through a text tower.

A prompt's *body* is its tokens without the start, end and padding tokens, which the tower adds.
In a tensor [N, L] of bodies, the shorter ones are padded with `EMPTY`.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from czsl_bench.backbones.blocks import OpenClipBlock
from czsl_bench.runtime.hardware import to_device

EMPTY = -1
_GROUP = 8  # prompts packed into one attention sequence; one short prompt each is mostly overhead


def pad_bodies(bodies: Sequence[Sequence[int]]) -> Tensor:
    """Return lists of indices as one tensor of bodies."""
    length = max(map(len, bodies))
    return torch.tensor([[*body, *[EMPTY] * (length - len(body))] for body in bodies]).long()


def join(*parts: Tensor) -> Tensor:
    """Concatenate bodies row by row, moving `EMPTY` to the end. A one-row part is broadcast."""
    count = max(len(part) for part in parts)
    joined = torch.cat([part.expand(count, -1) for part in parts], dim=1)
    joined = joined.gather(1, (joined == EMPTY).int().argsort(dim=1, stable=True))
    return joined[:, : int((joined != EMPTY).sum(dim=1).max())]


def stack(*groups: Tensor) -> Tensor:
    """Concatenate groups of bodies along the batch axis, padding them to one length."""
    length = max(group.shape[1] for group in groups)
    pad = torch.nn.functional.pad
    return torch.cat([pad(group, (0, length - group.shape[1]), value=EMPTY) for group in groups])


class PackedPrompts:
    """Lays N prompts out as a flat list of T token states, with the N pooled states last.

    `ids` [N, L] includes the start, end and padding tokens; a *cell* is one entry of it.
    `pooled_at` [N] gives each prompt's pooled position.

    On a causal tower a token's state depends only on the tokens before it. With `share`, prompts
    therefore share the states of a common prefix, and tokens after the pooled one are dropped.

    Attention runs on R sequences (*rows*) of M positions (*slots*). Without `share`, a row is one
    prompt. With it, a row packs the distinct states of several prompts, and an attention mask
    limits each state to its own prefix.
    """

    def __init__(self, ids: Tensor, pooled_at: Tensor, *, causal: bool, share: bool) -> None:
        (self.count, length), self.causal, self.share = ids.shape, causal, share
        positions = torch.arange(length, device=ids.device).expand_as(ids)
        cells = torch.arange(ids.numel(), device=ids.device).view_as(ids)
        pooled = positions == pooled_at[:, None]
        owner = _owners(ids, pooled_at) if share else cells
        kept = torch.cat([cells[(owner == cells) & ~pooled], cells[pooled]])  # [T]
        state_of_cell = torch.zeros_like(cells).flatten()
        state_of_cell[kept] = torch.arange(len(kept), device=ids.device)
        self.states = state_of_cell[owner]  # [N, L]: each cell's index into the flat list
        self.ids, self.positions = ids.flatten()[kept], positions.flatten()[kept]

        self.rows, self.slots = self.states, kept  # each slot's state [R, M]; each state's slot [T]
        self.visible, self.visible_to_pooled = None, None
        if share:
            self.rows, slot_of_cell, self.visible = _grouped(self.states)
            self.slots = slot_of_cell.flatten()[kept]
            pooled_slots = _in_groups(self.slots[-self.count :])
            self.visible_to_pooled = self.visible.flatten(0, 1)[pooled_slots]
        elif causal:
            self.visible_to_pooled = (positions <= pooled_at[:, None])[:, None]

    def to(self, device: torch.device) -> "PackedPrompts":
        """Move to the device. Packing runs on the CPU, since its shapes depend on the ids."""
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(self, name, to_device(value, device))
        return self

    def attend(self, block: OpenClipBlock, x: Tensor, *, pooled_only: bool) -> Tensor:
        """Return the attention sublayer's output for all T states, or for the N pooled ones."""
        qkv = block.qkv(x)
        if self.share and qkv.requires_grad:
            qkv = qkv.float()  # 16 bits lose precision when a prefix's gradient sums many rows
        spread = qkv.index_select(0, self.rows.flatten()).unflatten(0, self.rows.shape)
        q, k, v = spread.chunk(3, dim=-1)  # [R, M, D] each
        if pooled_only:
            q = qkv[-self.count :, : x.shape[-1]]
            q = _in_groups(q) if self.share else q[:, None]
            mixed = block.mix(q, k, v, keep=self.visible_to_pooled)
            return block.output(mixed.flatten(0, 1)[: self.count])
        mixed = block.mix(q, k, v, causal=self.causal and not self.share, keep=self.visible)
        return block.output(mixed.flatten(0, 1).index_select(0, self.slots))


def count_shared_states(ids: Tensor, pooled_at: Tensor) -> int:
    """Return the number of states T that `PackedPrompts` would have with `share`."""
    return len(_owners(ids, pooled_at).unique())


def _in_groups(x: Tensor) -> Tensor:
    """[N, ...] -> [R, _GROUP, ...], padded with copies of the last entry."""
    filler = x[-1:].expand(-len(x) % _GROUP, *x.shape[1:])
    return torch.cat([x, filler]).unflatten(0, (-1, _GROUP))


def _grouped(states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return rows [R, M], each cell's slot among all R·M, and the attention mask [R, M, M]."""
    grouped = _in_groups(states)  # [R, G, L]
    ordered, order = grouped.flatten(1).sort(dim=1)
    ranks = (ordered.diff(dim=1, prepend=ordered[:, :1]) != 0).cumsum(dim=1)
    slots = torch.empty_like(ranks).scatter_(1, order, ranks).view_as(grouped)
    count, size, length = len(grouped), int(ranks.max()) + 1, states.shape[1]
    rows = ordered[:, :1].repeat(1, size).scatter_(1, ranks, ordered)

    later, earlier = torch.tril_indices(length, length).to(states.device)
    # An unused slot attends to itself, because a fully masked softmax gives NaN.
    visible = torch.eye(size, dtype=torch.bool, device=states.device).flatten().repeat(count, 1)
    visible.scatter_(1, (slots[..., later] * size + slots[..., earlier]).flatten(1), True)
    offsets = size * torch.arange(count, device=states.device)[:, None, None]
    return rows, slots + offsets, visible.unflatten(1, (size, size))


def _owners(ids: Tensor, pooled_at: Tensor) -> Tensor:
    """For each cell of [N, L], return the flat index of the cell whose state it uses.

    Before the pooled position, that cell is in the first prompt with the same tokens so far. From
    the pooled position on, it is the prompt's own pooled cell.
    """
    count, length = ids.shape
    rows = torch.arange(count, device=ids.device)
    first_row, columns = torch.zeros_like(rows), []
    for position in range(length):
        key = ids[:, position] * count + first_row
        group = key.unique(return_inverse=True)[1]
        first_row = rows.new_full((count,), count).scatter_reduce(0, group, rows, "amin")[group]
        first, pooled = first_row * length + position, rows * length + pooled_at
        columns.append(torch.where(position < pooled_at, first, pooled))
    return torch.stack(columns, dim=1)

"""The text tower, through which every method encodes its prompts."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from czsl_bench.backbones.blocks import SITES, OpenClipBlock, Site
from czsl_bench.backbones.prompts import EMPTY, PackedPrompts, count_shared_states, pad_bodies
from czsl_bench.backbones.tokenizer import Tokenizer, readable
from czsl_bench.errors import ConfigError, DataError
from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes
from czsl_bench.runtime.hardware import Compute, to_device

Half = tuple[int, Site]  # a sublayer: a block's index, and "attend" (attention) or "feed" (MLP)
Adapter = Callable[[int, Site, Tensor], Tensor]
Updates = Mapping[Half, Callable[[Tensor], Tensor]]

_SAVED_PER_STATE = 18  # activations that a block saves for backward, as a multiple of its input
_CPU_CHUNK_TOKENS = 4096  # larger chunks do not fit the processor's cache, and run no faster
# An adapter draws its dropout masks chunk by chunk. Those chunks have this size under any budget,
# so that the budget moves no score.
_DROPOUT_CHUNK_BYTES = 2**29


class TextTower(nn.Module):
    """Encodes prompts given as bodies: token indices without start, end and padding tokens.

    An index is a token id or, if a method passes its own embedding table, a row of that table.
    Bodies may be on any device. If they are on the CPU, the tower never waits for its own.
    """

    def __init__(self, text: Any, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.tokenizer, self.compute = tokenizer, Compute()
        self.causal: bool = text.attn_mask is not None
        self.token_embedding: nn.Embedding = text.token_embedding
        self.positional_embedding = text.positional_embedding
        self.blocks: Any = nn.ModuleList(
            OpenClipBlock(block, self.causal) for block in text.transformer.resblocks
        )
        self.norm, self.projection = text.ln_final, text.text_projection
        self.context_length: int = len(self.positional_embedding)
        self.width: int = self.token_embedding.embedding_dim
        self._longest_name = (0, "")  # its tokens and its text, for a message
        self.shortcuts = True  # False computes every token of every prompt, for tests and timing
        self.processes = SINGLE_PROCESS  # set while all of them train on the same prompts

    def pieces(
        self, names: Sequence[str], *, follows: bool = False, punctuated: bool = False
    ) -> Tensor:
        """Return the token ids of names or sentences, as bodies [N, L].

        Set `follows` for names that will come after other words of a prompt. Dots and underscores
        become spaces, as they should in a label, unless `punctuated` is set.
        """
        tokenise = self.tokenizer.later_pieces if follows else self.tokenizer.pieces
        bodies = [tokenise(name.lower() if punctuated else readable(name)) for name in names]
        if not all(bodies):
            raise DataError(
                f"The name {names[bodies.index([])]!r} has no word that the backbone can read. "
                "Rename it in the dataset."
            )
        self._longest_name = max([self._longest_name, *zip(map(len, bodies), names, strict=True)])
        return pad_bodies(bodies).to(self.positional_embedding.device)

    def frame(self, bodies: Tensor, special: Sequence[int] | None = None) -> tuple[Tensor, Tensor]:
        """Add the start, end and padding tokens. Return ids [N, L] and the pooled positions [N].

        A causal tower pads to the longest prompt and pools at the end token. A non-causal one
        pads to its whole context and pools the last position.
        """
        *start, end, pad = special or self._special()
        ends = len(start) + (bodies != EMPTY).sum(dim=1)
        longest = int(ends.max()) + 1
        if longest > self.context_length:
            raise DataError(
                f"A prompt takes {longest} tokens, and the backbone reads {self.context_length}. "
                f"Shorten the longest names, such as {self._longest_name[1]!r:.200}."
            )
        ids = bodies.new_full((len(bodies), longest if self.causal else self.context_length), pad)
        ids[:, : len(start)] = bodies.new_tensor(start)
        bodies = bodies[:, : longest - 1 - len(start)]
        ids[:, len(start) : longest - 1] = bodies.where(bodies != EMPTY, pad)
        ids.scatter_(1, ends[:, None], end)
        return ids, ends if self.causal else torch.full_like(ends, self.context_length - 1)

    def embed(self, vectors: Tensor) -> Tensor:
        """Add position embeddings to the token embeddings [N, L, width] of `frame`'s ids."""
        length = vectors.shape[1]
        if length > self.context_length or (length < self.context_length and not self.causal):
            raise ConfigError(
                f"This text tower takes {'at most' if self.causal else 'exactly'} "
                f"{self.context_length} positions, not {length}. Pad prompts with `frame`."
            )
        return vectors + self.positional_embedding[:length]

    def pool(self, states: Tensor) -> Tensor:
        """Return the final norm and projection of pooled states [..., width], not normalised."""
        states = self.norm(states)
        linear = isinstance(self.projection, nn.Module)
        return self.projection(states) if linear else states @ self.projection

    def projection_parameters(self) -> list[nn.Parameter]:
        linear = isinstance(self.projection, nn.Module)
        return list(self.projection.parameters()) if linear else [self.projection]

    def forward(
        self,
        bodies: Tensor,
        table: Tensor | None = None,
        *,
        adapter: Adapter | None = None,
        adapter_is_random: bool = True,
        updates: Updates | None = None,
    ) -> Tensor:
        """Return the prompts' features [N, E], not normalised, within the memory budget.

        `bodies` index the rows of `table` [V, width], or the tower's own vocabulary.
        `adapter(block, site, h)` replaces each sublayer's output h [T, width], token by token.
        Unless `adapter_is_random`, as with dropout, it trains in chunks that follow the budget.
        `updates[block, site]` receives all N pooled states after that sublayer, and returns a
        residual that is added to them.
        """
        ids, pooled_at, table = self._framed(bodies, table)
        processes = self._sharing(len(ids))
        own = processes.own_rows(len(ids))
        is_random = adapter is not None and adapter_is_random
        chunks, recompute = self._chunks(ids[own], pooled_at[own], is_random)
        size = chunks[0].count
        run = partial(checkpoint, self._run, use_reentrant=False) if recompute else self._run
        updates = updates or {}
        halves = self._halves()
        if unknown := set(updates) - set(halves):
            raise ConfigError(f"The text tower has no {sorted(unknown)}. Adapt fewer blocks.")

        # An update needs every prompt, so all chunks run up to that sublayer before any goes on.
        states: list[Any] = [None] * len(chunks)
        stretch: list[Half] = []
        for half in halves:
            stretch.append(half)
            if half in updates or half == halves[-1]:
                for i, packed in enumerate(chunks):
                    states[i] = run(packed, states[i], table, stretch, adapter, self.shortcuts)
                stretch = []
            if half in updates:
                added = updates[half](processes.gather(_pooled(chunks, states)))
                _add_to_pooled(states, added[own].split(size))
                del added
        pooled = _pooled(chunks, states)
        del chunks, states
        return processes.gather(torch.cat([self.pool(x).float() for x in pooled.split(size)]))

    def _sharing(self, prompts: int) -> Processes:
        """Return the processes that each encode a part of so many prompts."""
        is_shared = torch.is_grad_enabled() and prompts >= self.processes.size
        return self.processes if is_shared else SINGLE_PROCESS

    def _run(
        self,
        packed: PackedPrompts,
        x: Any,
        table: Tensor,
        halves: list[Half],
        adapter: Adapter | None = None,
        ends_pooled: bool = False,
    ) -> Tensor:
        if x is None:
            x = table.index_select(0, packed.ids)
            x = x + self.positional_embedding.index_select(0, packed.positions)
        for index, site in halves:
            block = self.blocks[index]
            if site == "attend":
                # After the last attention only the pooled positions are needed.
                pooled_only = ends_pooled and index == len(self.blocks) - 1
                h = packed.attend(block, x, pooled_only=pooled_only)
                x = x[-packed.count :] if pooled_only else x
            else:
                h = block.feed(x)
            x = x + (adapter(index, site, h) if adapter else h)
        return x

    def states(
        self, bodies: Tensor, table: Tensor | None = None, keep: Tensor | None = None
    ) -> Tensor:
        """Return the last block's output, before the final norm: [N, L, width].

        `keep` lists the positions to return; on a causal tower they may reach into the padding.
        """
        ids, _, table = self._framed(bodies, table)
        if keep is not None and (extra := int(keep.max()) + 1 - ids.shape[1]) > 0:
            pad_row = len(table) - 1  # `_framed` puts it last
            ids = nn.functional.pad(ids, (0, extra), value=pad_row)
        kept = slice(None) if keep is None else to_device(keep, table.device)
        processes = self._sharing(len(ids))
        ids = ids[processes.own_rows(len(ids))]

        def run(packed: PackedPrompts, table: Tensor) -> Tensor:
            x = self._run(packed, None, table, self._halves())
            return nn.functional.embedding(packed.states[:, kept], x)

        # Packing drops what follows the pooled position, so the last position is passed as pooled.
        chunks, recompute = self._chunks(ids, torch.full_like(ids[:, 0], ids.shape[1] - 1))
        step = partial(checkpoint, run, use_reentrant=False) if recompute else run
        return processes.gather(torch.cat([step(packed, table) for packed in chunks]))

    def held_bytes(self, bodies: Tensor, updates: int, training: bool) -> int:
        """Estimate the memory of `forward` that chunking can't reduce, for `updates` updates."""
        ids, pooled_at = self.frame(bodies.cpu())
        tokens = len(ids)
        if updates and self.causal and self.shortcuts:
            tokens = count_shared_states(ids, pooled_at)
        elif updates:
            tokens = ids.numel()
        copies = updates + 2 if training else 1  # backward saves the states at every update
        return (copies * tokens + 2 * len(ids)) * self.width * 4

    def _halves(self) -> list[Half]:
        return [(block, site) for block in range(len(self.blocks)) for site in SITES]

    def _special(self) -> list[int]:
        return [*self.tokenizer.start, self.tokenizer.end, self.tokenizer.pad]

    def _framed(self, bodies: Tensor, table: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Return `frame`'s results on the CPU, and the table with the special tokens appended."""
        bodies, device = bodies.cpu(), self.positional_embedding.device
        if table is None:
            used, rows = bodies.unique(return_inverse=True)
            table = self.token_embedding(to_device(used.clamp(min=0), device))
            bodies = rows.where(bodies != EMPTY, EMPTY)
        special = self.token_embedding(to_device(torch.tensor(self._special()), device))
        ids, pooled_at = self.frame(bodies, range(len(table), len(table) + len(special)))
        return ids, pooled_at, torch.cat([table.float(), special])

    def _chunks(
        self, ids: Tensor, pooled_at: Tensor, is_random: bool = False
    ) -> tuple[list[PackedPrompts], bool]:
        """Return the prompts in chunks, and whether backward must recompute each chunk."""
        (count, length), training = ids.shape, torch.is_grad_enabled()
        budget = self.compute.budget.text_tower
        per_state = self.width * _SAVED_PER_STATE * max(self.compute.dtype.itemsize, 3)
        if self.compute.device.type == "cpu":
            count = min(count, _CPU_CHUNK_TOKENS * (3 if self.causal else 1) // length)

        def split(size: int) -> list[PackedPrompts]:
            size, share = max(min(size, count), 1), self.causal and self.shortcuts
            parts = zip(ids.split(size), pooled_at.split(size), strict=True)
            packed = (PackedPrompts(*part, causal=self.causal, share=share) for part in parts)
            return [each.to(self.positional_embedding.device) for each in packed]

        if not training:
            return split(budget // (length * per_state)), False
        is_random |= any(block.is_adapted for block in self.blocks)
        per_prompt = length * per_state * len(self.blocks)
        whole = split(_DROPOUT_CHUNK_BYTES // per_prompt if is_random else count)
        # Under mixed precision, backward also keeps each chunk's own cast of the weights.
        casts = 0 if self.compute.dtype == torch.float32 else 2 * 12 * self.width**2
        per_block = sum(packed.rows.numel() * per_state + casts for packed in whole)
        if per_block * len(self.blocks) <= budget:
            return whole, False
        return whole if is_random else split(budget // (2 * per_prompt)), True


def _add_to_pooled(states: list[Tensor], added: Sequence[Tensor]) -> None:
    for i, delta in enumerate(added):
        rest, pooled = states[i].tensor_split([len(states[i]) - len(delta)])
        states[i] = torch.cat([rest, pooled + delta])


def _pooled(chunks: list[PackedPrompts], states: list[Tensor]) -> Tensor:
    return torch.cat([x[-packed.count :] for packed, x in zip(chunks, states, strict=True)])

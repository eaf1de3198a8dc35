"""The text side: three kinds of prompt, each through its own adapters."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from czsl_bench.api import EMPTY, SITES, Task, TextTower, join, to_device
from czsl_bench.methods.caila.adapters import PRIMITIVES, ConceptAdapters, layer_norms
from czsl_bench.methods.caila.config import CAILAConfig
from czsl_bench.methods.parts.aliases import renamed
from czsl_bench.methods.parts.prompts import WrittenPrompts

PREFIX = "a photo of a"
CONCEPTS = ("pair", *PRIMITIVES)


class TextSide(nn.Module):
    def __init__(self, tower: TextTower, task: Task, config: CAILAConfig) -> None:
        super().__init__()
        self.prompts = WrittenPrompts(tower, renamed(task, config.aliases), PREFIX)
        self.adapters: Any = nn.ModuleDict(
            {
                f"{index}_{site}": ConceptAdapters(CONCEPTS, tower.width, block.activation, config)
                for index, block in enumerate(tower.blocks)
                for site in SITES
            }
        )
        for part in (tower.token_embedding, *layer_norms(tower).values()):
            part.requires_grad_(True)
        for param in tower.projection_parameters():
            param.requires_grad_(True)
        if tower.tokenizer.start:  # an embedding passes no gradient to its padding row
            tower.token_embedding.padding_idx = tower.tokenizer.start[0]

    def forward(self, tower: TextTower, pairs: Tensor) -> list[Tensor]:
        """Return t_ao [P, E], t_a [A, E] and t_o [O, E], not normalised."""
        groups = self.prompts.pairs(pairs), self.prompts.attrs(), self.prompts.objs()
        features = []
        for concept, bodies in zip(CONCEPTS, groups, strict=True):
            # Backward needs all three passes at once, so in training they split the budget.
            share = len(bodies) / sum(map(len, groups)) if torch.is_grad_enabled() else 1
            with _memory_share(tower, share):
                features.append(self._encode(tower, bodies, concept))
        return features

    def _encode(self, tower: TextTower, bodies: Tensor, concept: str) -> Tensor:
        prefix = self.prompts.prefix[0]
        names = bodies[:, len(prefix) :]
        used, rows = names.unique(return_inverse=True)
        # The prefix uses detached copies of its embeddings. A name that contains one of the
        # prefix's words therefore still trains that word.
        words, prefix_words = (
            tower.token_embedding(to_device(ids, tower.compute.device))
            for ids in (used.clamp(min=0), prefix)
        )
        table = torch.cat([words, prefix_words.detach()])
        prefix_rows = torch.arange(len(used), len(table))
        return tower(
            join(prefix_rows[None], rows.where(names != EMPTY, EMPTY)),
            table,
            adapter=lambda block, site, h: self.adapters[f"{block}_{site}"](h, concept),
            adapter_is_random=False,
        )


@contextmanager
def _memory_share(tower: TextTower, share: float) -> Iterator[None]:
    whole = tower.compute
    tower.compute = replace(whole, memory=int(whole.memory * share))
    try:
        yield
    finally:
        tower.compute = whole

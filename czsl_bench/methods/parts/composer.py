"""Learned attribute and object embeddings, and the linear layer ψ that composes them."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.api import Rows, full_precision
from czsl_bench.methods.parts.word_vectors import WordVectors


class Compositions(NamedTuple):
    """ψ[e_a; e_o] = attr_terms[a] + obj_terms[o], for each of `pairs`.

    The sums are not materialised, since in C-GQA's open world they would take 0.9 GB a step.
    """

    pairs: Tensor  # [P, 2]
    attr_terms: Tensor  # [A, E]
    obj_terms: Tensor  # [O, E]
    norms: Tensor  # [P]

    def cosine(self, features: Tensor, columns: Tensor | slice = slice(None)) -> Tensor:
        """Return the cosines [B, C] of features [B, E] with the pairs at `columns`, in float32."""
        attr_idx, obj_idx = self.pairs[columns].unbind(dim=1)
        with full_precision(features.device):
            features = F.normalize(features.float(), dim=1)
            by_attr, by_obj = features @ self.attr_terms.T, features @ self.obj_terms.T
            return (by_attr[:, attr_idx] + by_obj[:, obj_idx]) / self.norms[columns]


class Composer(nn.Module):
    def __init__(self, words: WordVectors, *, are_random: bool = False) -> None:
        super().__init__()
        self.width = words.attrs.shape[1]  # E
        self.attrs = nn.Parameter(words.attrs.clone())  # e_a
        self.objs = nn.Parameter(words.objs.clone())  # e_o
        self.compose = nn.Linear(2 * self.width, self.width)  # ψ
        self.named_rows = {
            kind: Rows(kind, starts_from_words=not are_random) for kind in ("attrs", "objs")
        }

    def forward(self, pairs: Tensor) -> Compositions:
        with full_precision(pairs.device):
            attr_weight, obj_weight = self.compose.weight.chunk(2, dim=1)
            u = F.linear(self.attrs, attr_weight, self.compose.bias)
            v = F.linear(self.objs, obj_weight)
            squares = u.square().sum(dim=1)[:, None] + v.square().sum(dim=1) + 2 * u @ v.T  # [A, O]
            return Compositions(pairs, u, v, squares[pairs.unbind(dim=1)].clamp(min=1e-12).sqrt())

    def held_bytes(self) -> int:
        """Estimate the memory of `forward`: eight float32 [A, O] tables, for any list of pairs."""
        return 8 * len(self.attrs) * len(self.objs) * 4

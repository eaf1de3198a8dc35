"""The vocabularies and pair lists of the benchmarks, or made-up ones of the same sizes."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from open_clip import SimpleTokenizer
from torch import Tensor

from czsl_bench.evaluation.feasibility import load_feasibility


class Sizes(NamedTuple):
    attrs: int
    objs: int
    train: int
    val: tuple[int, int]  # seen and unseen pairs
    test: tuple[int, int]
    test_images: int


SIZES = {
    "mit-states": Sizes(115, 245, 1262, (300, 300), (400, 400), 12995),
    "ut-zappos": Sizes(16, 12, 83, (15, 15), (18, 18), 2914),
    "cgqa": Sizes(413, 674, 5592, (1040, 1252), (888, 923), 5098),
}


@dataclass(frozen=True)
class PairLists:
    attrs: tuple[str, ...]
    objs: tuple[str, ...]
    train: Tensor  # [m, 2], sorted, like the next two
    val: Tensor
    test: Tensor
    feasibility: Tensor  # [A·O]
    test_images: int


def load_lists(name: str, root: Path | None) -> PairLists:
    """Read a dataset's lists under `root`. If `root` is None, make up lists of the same sizes."""
    if root is None:
        return made_up_lists(SIZES[name])
    folder = root / "splits" / name / "compositional-split-natural"
    named = [
        np.loadtxt(folder / f"{split}_pairs.txt", str, comments=None, encoding="utf-8")
        for split in ("train", "val", "test")
    ]
    attrs, objs = (np.unique(names) for names in np.concatenate(named).T)
    indices = [
        np.stack([attrs.searchsorted(x[:, 0]), objs.searchsorted(x[:, 1])], 1) for x in named
    ]
    train, val, test = (torch.from_numpy(x).unique(dim=0) for x in indices)
    scores = load_feasibility(root / "feasibility" / f"{name}.pt", len(attrs), len(objs), train)
    names = tuple(attrs.tolist()), tuple(objs.tolist())
    return PairLists(*names, train, val, test, scores, SIZES[name].test_images)


def made_up_lists(sizes: Sizes) -> PairLists:
    pairs = torch.cartesian_prod(torch.arange(sizes.attrs), torch.arange(sizes.objs))
    order = torch.randperm(len(pairs))
    seen, unseen = order.tensor_split([sizes.train])
    val = torch.cat([seen[: sizes.val[0]], unseen[: sizes.val[1]]])
    test = torch.cat([seen[-sizes.test[0] :], unseen[-sizes.test[1] :]])
    lists = (pairs[rows.sort().values] for rows in (seen, val, test))
    feasibility = (0.3 + 0.13 * torch.randn(len(pairs))).index_fill(0, seen, 0)
    names = _made_up_names(sizes.attrs + sizes.objs)
    attrs, objs = names[: sizes.attrs], names[sizes.attrs :]
    return PairLists(attrs, objs, *lists, feasibility, sizes.test_images)


@cache
def _made_up_names(count: int) -> tuple[str, ...]:
    """Words of CLIP's vocabulary. Every tenth name takes two tokens, as some real ones do."""
    pieces = (piece.removesuffix("</w>") for piece in SimpleTokenizer().encoder if "</w>" in piece)
    words = [word for word in pieces if len(word) > 3 and word.isascii() and word.isalpha()]
    return tuple(words[i] if i % 10 else f"{words[i]}_{words[-i - 1]}" for i in range(count))

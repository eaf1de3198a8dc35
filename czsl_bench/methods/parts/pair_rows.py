"""Lists every pair, and finds pairs in another list of pairs."""

import torch
from torch import Tensor

from czsl_bench.api import Task


def all_pairs(task: Task) -> Tensor:
    """Return the open world [A·O, 2], in which pair (a, o) is row a·O + o."""
    return torch.cartesian_prod(torch.arange(task.num_attrs), torch.arange(task.num_objs))


def row_table(listed: Tensor, task: Task) -> Tensor:
    """Return [A, O]: each pair's row in `listed` [Q, 2], or -1 where it has none."""
    table = listed.new_full((task.num_attrs, task.num_objs), -1)
    table[listed.unbind(dim=1)] = torch.arange(len(listed), device=listed.device)
    return table


def rows_among(pairs: Tensor, listed: Tensor, task: Task) -> Tensor:
    """Return the row in `listed` [Q, 2] of each of `pairs` [P, 2], or -1 where it has none."""
    return row_table(listed, task)[pairs.unbind(dim=1)]

"""Finds pairs in another list of pairs."""

import torch
from torch import Tensor

from czsl_bench.api import Task


def rows_among(pairs: Tensor, listed: Tensor, task: Task) -> Tensor:
    """Return the row in `listed` [Q, 2] of each of `pairs` [P, 2], or -1 where it has none."""
    table = listed.new_full((task.num_attrs, task.num_objs), -1)
    table[listed.unbind(dim=1)] = torch.arange(len(listed), device=listed.device)
    return table[pairs.unbind(dim=1)]

"""The earth mover's similarity of two images under a block's attention."""

import math

import numpy as np
import ot
import torch
from torch import Tensor
from torch.nn import functional as F

from czsl_bench.api import full_precision
from czsl_bench.methods.ade.block import ConceptBlock, Reading
from czsl_bench.methods.parts.recompute import runner

_POOL_ABOVE = 100  # tokens
_LEAST_MASS = 1e-5


def similarity(block: ConceptBlock, x: Reading, y: Reading) -> Tensor:
    """Return S(x, y) [B]. The gradient passes through the attention, and not through the flow."""
    forth, back = _cell_map(block, x, y), _cell_map(block, y, x)  # M, M′
    affinity = (forth[:, 1:, 1:] + back[:, 1:, 1:].mT) / 2  # C: x's cells by y's
    flow = best_flow(affinity, masses(back), masses(forth))  # Φ
    return (flow * affinity).sum(dim=(1, 2))


def _cell_map(block: ConceptBlock, x: Reading, y: Reading) -> Tensor:
    if x.normed.shape[1] <= _POOL_ABOVE:
        return block.attention_map(x, y)
    # Eight maps of [B, heads, L, L] would otherwise wait for the backward pass.
    return runner(recompute=True)(lambda: pool_cells(block.attention_map(x, y)))


def pool_cells(attention: Tensor) -> Tensor:
    """Average [B, L, L] over 2×2 patches on both axes, keeping the class row and column."""
    patches = attention.shape[1] - 1
    one_hot = torch.eye(patches, device=attention.device).unflatten(1, (math.isqrt(patches), -1))
    cells = F.avg_pool2d(one_hot, 2, ceil_mode=True).flatten(1)  # [patches, m]
    pooling = torch.block_diag(cells.new_ones(1, 1), cells)
    with full_precision(attention.device):
        return pooling.T @ attention @ pooling


def masses(attention: Tensor) -> Tensor:
    """Return the class token's attention on the m cells, as masses [B, m] that total m."""
    shares = F.normalize(attention[:, 0, 1:], p=1, dim=1) + _LEAST_MASS
    return shares.shape[1] * F.normalize(shares, p=1, dim=1)


def best_flow(affinity: Tensor, supply: Tensor, demand: Tensor) -> Tensor:
    """Return the flows [B, m, m] with these row and column sums that gather the most affinity."""
    tensors = [each.detach().cpu().double() for each in (affinity, supply, demand)]
    if not all(each.isfinite().all() for each in tensors):
        return torch.full_like(affinity, math.nan)  # the trainer reports a loss that diverged
    # The total flow is fixed, so max − C has the optimum of 1 − C, and no negative cost.
    flows = [
        ot.emd(rows, columns, gains.max() - gains, check_marginals=False)
        for gains, rows, columns in zip(*(each.numpy() for each in tensors), strict=True)
    ]
    return torch.from_numpy(np.stack(flows)).float().to(affinity.device)

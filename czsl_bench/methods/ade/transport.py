"""The earth mover's similarity of two images under a block's attention.

Mass moves between an image's m cells. A cell is a patch, or 2×2 patches if there are many tokens.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from czsl_bench.api import full_precision
from czsl_bench.methods.ade.block import ConceptBlock, Projections
from czsl_bench.methods.parts.recompute import runner

_POOL_ABOVE = 100  # tokens
_MIN_MASS = 1e-5


def similarity(block: ConceptBlock, x: Projections, y: Projections) -> Tensor:
    """Return S(x, y) [B]. The gradient passes through the attention, and not through the flow."""
    x_to_y, y_to_x = _cell_map(block, x, y), _cell_map(block, y, x)  # M, M′
    affinity = (x_to_y[:, 1:, 1:] + y_to_x[:, 1:, 1:].mT) / 2  # C: [B, x's cells, y's cells]
    flow = best_flow(affinity, masses(y_to_x), masses(x_to_y))  # Φ
    return (flow * affinity).sum(dim=(1, 2))


def _cell_map(block: ConceptBlock, x: Projections, y: Projections) -> Tensor:
    if x.normed.shape[1] <= _POOL_ABOVE:
        return block.attention_map(x, y)
    # Checkpointing avoids saving eight attention maps of [B, heads, L, L] for the backward pass.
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
    shares = F.normalize(attention[:, 0, 1:], p=1, dim=1) + _MIN_MASS
    return shares.shape[1] * F.normalize(shares, p=1, dim=1)


def best_flow(affinity: Tensor, supply: Tensor, demand: Tensor) -> Tensor:
    """Return the transport plans [B, m, m] that maximise affinity, given row and column sums."""
    import ot  # it takes seconds to load, and only training needs it

    arrays = [each.detach().cpu().double().numpy() for each in (affinity, supply, demand)]
    if not all(np.isfinite(each).all() for each in arrays):
        return torch.full_like(affinity, math.nan)  # the trainer reports a loss that diverged
    flows = [
        ot.emd(rows, columns, gains.max() - gains, check_marginals=False)
        for gains, rows, columns in zip(*arrays, strict=True)
    ]
    return torch.from_numpy(np.stack(flows)).to(affinity)

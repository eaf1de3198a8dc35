"""The margin that the spread of a class's descriptions adds to its logit in training."""

import torch
from torch import Tensor
from torch.nn import functional as F


def unit_samples(t: Tensor, descriptions: Tensor) -> Tensor:
    """Return n(t_k + D[k, j]): [K, N, E], from t [K, E] and D [K, N, E]."""
    return F.normalize(t[:, None].float() + descriptions, dim=-1)


def margins(x: Tensor, samples: Tensor, labels: Tensor, scale: float) -> Tensor:
    """Return m [B, K], for image features x [B, E] and each class's `samples` [K, N, E].

    With c the centred samples, m_k = s²/(2(N+1)) · Σ_d x_d² · Σ_j (c[k,j,d] − c[y,j,d])². The
    square is expanded into matrix products, so that no tensor has both a B and a K×N axis.
    """
    weights = F.normalize(x.float()).square()  # [B, E]
    centred = samples - samples.mean(dim=1, keepdim=True)
    variances = weights @ centred.square().sum(dim=1).T  # [B, K]
    covariances = (weights[:, None] * centred[labels]).flatten(1) @ centred.flatten(1).T
    own = variances.gather(1, labels[:, None])
    return scale**2 / (2 * (samples.shape[1] + 1)) * (variances + own - 2 * covariances)


def group_means(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Average `values` [P, …] over the rows of each of `count` groups; an empty one gets zeros."""
    sums = values.new_zeros(count, *values.shape[1:]).index_add(0, groups, values)
    sizes = values.new_zeros(count).index_add(0, groups, torch.ones_like(groups, dtype=sums.dtype))
    return sums / sizes.clamp(min=1).view(-1, *[1] * (values.ndim - 1))

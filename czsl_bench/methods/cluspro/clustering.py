"""Assigns a batch's features to their primitives' prototypes, by optimal transport."""

import torch
from torch import Tensor
from torch.nn import functional as F

_ENTROPY_WEIGHT = 0.1
_STEPS, _SINKHORN_ITERATIONS = 10, 100
_STEP_SIZES = 8  # the line search tries 1, 1/2, 1/4 and so on, and staying put


def transport_plans(affinity: Tensor, similarity: Tensor, coherence: float) -> Tensor:
    """Return plans L [G, B, K] with row sums 1/B and column sums 1/K, for G problems at once.

    Each minimises −⟨P, L⟩ + 0.1·Σ L log L − κ·⟨S, (P⊙L)(P⊙L)ᵀ⟩, by conditional gradient. P is
    `affinity` [G, B, K], S is `similarity` [B, B], and κ is `coherence`.
    """

    def objective(plan: Tensor) -> Tensor:
        held = affinity * plan
        terms = _ENTROPY_WEIGHT * plan.xlogy(plan) - held - coherence * held * (similarity @ held)
        return terms.sum(dim=(-2, -1))

    count, images, prototypes = affinity.shape
    plan = torch.full_like(affinity, 1 / (images * prototypes))
    sizes = F.pad(0.5 ** torch.arange(_STEP_SIZES, device=plan.device), (0, 1))
    problems = torch.arange(count, device=plan.device)
    for _ in range(_STEPS):
        gain = affinity + 2 * coherence * affinity * (similarity @ (affinity * plan))
        tried = plan + sizes[:, None, None, None] * (_sinkhorn(gain) - plan)
        plan = tried[objective(tried).argmin(dim=0), problems]
    return plan


def _sinkhorn(gain: Tensor) -> Tensor:
    """POT's solvers take one cost matrix at a time, and wait for the device at each check."""
    kernel = (gain / _ENTROPY_WEIGHT).softmax(dim=2)
    _, images, prototypes = gain.shape
    to_rows, to_columns = images * kernel, prototypes * kernel.mT
    rows = torch.ones_like(kernel[..., :1])
    for _ in range(_SINKHORN_ITERATIONS):
        columns = torch.bmm(to_columns, rows).reciprocal()
        rows = torch.bmm(to_rows, columns).reciprocal()
    return rows * kernel * columns.mT


def assign(features: Tensor, labels: Tensor, prototypes: Tensor, coherence: float) -> Tensor:
    """Return the prototype of each image [B], as a row of `prototypes` [N, K, E] flattened.

    `features` [B, E] have unit length. Problem i clusters the whole batch around the prototypes of
    image i's primitive, and image i takes the best entry of its own row.
    """
    similarity = (features @ features.T).fill_diagonal_(0)
    plans = transport_plans(features @ prototypes[labels].mT, similarity, coherence)
    return labels * prototypes.shape[1] + plans.diagonal().argmax(dim=0)


def move_prototypes(prototypes: Tensor, features: Tensor, rows: Tensor, momentum: float) -> None:
    """Move each prototype that was assigned an image toward the mean of its images, in place."""
    flat = prototypes.flatten(0, 1)
    means = F.normalize((rows[:, None] == rows).float() @ features)  # of each image's cluster
    flat[rows] = F.normalize(momentum * flat[rows] + (1 - momentum) * means)

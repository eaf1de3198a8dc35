"""Maps between the unit sphere and its tangent space at a point μ [E]."""

import torch
from torch import Tensor
from torch.nn import functional as F

_MOST_STEPS, _LEAST_STEP = 10, 1e-5


def log_map(mu: Tensor, v: Tensor) -> Tensor:
    """Return the directions [N, E] from μ to unit vectors v [N, E], each as long as its arc."""
    cosines = v @ mu
    tangents = v - cosines[:, None] * mu
    sines = tangents.norm(dim=1)
    return (torch.atan2(sines, cosines) / sines.clamp(min=1e-12))[:, None] * tangents


def exp_map(mu: Tensor, d: Tensor) -> Tensor:
    """Return the point [E] that lies a step d [E] from μ."""
    angle = d.norm()
    return F.normalize(angle.cos() * mu + sinc(angle) * d, dim=0)


def sinc(angle: Tensor) -> Tensor:
    """Return sin(angle) / angle, which is 1 at zero."""
    return torch.sinc(angle / torch.pi)


def intrinsic_mean(v: Tensor, weights: Tensor) -> Tensor:
    """Return the μ at which the weighted mean of the directions to v [N, E] is zero."""
    shares = weights / weights.sum()
    mu = F.normalize(shares @ v, dim=0)
    for _ in range(_MOST_STEPS):
        step = shares @ log_map(mu, v)
        mu = exp_map(mu, step)
        if step.norm() < _LEAST_STEP:
            break
    return mu

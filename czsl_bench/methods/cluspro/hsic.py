"""The Hilbert–Schmidt independence criterion."""

import torch
from torch import Tensor

_LEAST_SIGMA = 1e-2  # if most images have one prototype, the median distance is zero


def normalised_hsic(x: Tensor, y: Tensor) -> Tensor:
    """Return how far unit vectors x and y [B, E] depend on each other, from 0 to 1."""
    kernel_x, kernel_y = _centred_kernel(x), _centred_kernel(y)
    norms = torch.linalg.vector_norm(kernel_x) * torch.linalg.vector_norm(kernel_y)
    return (kernel_x * kernel_y).sum() / norms.clamp(min=1e-6)


def _centred_kernel(x: Tensor) -> Tensor:
    squared_distances = (2 - 2 * x @ x.T).clamp(min=0)
    sigma = squared_distances.detach().median().clamp(min=_LEAST_SIGMA)
    kernel = torch.exp(-squared_distances / (2 * sigma**2))
    kernel = kernel - kernel.mean(dim=0)
    return kernel - kernel.mean(dim=1, keepdim=True)

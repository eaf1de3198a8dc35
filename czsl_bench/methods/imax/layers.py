"""How IMAX reads the object and the attribute from an image's patches."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.methods.parts.disentangler import disentangler


def mlp(width: int, out_width: int, dropout: float) -> nn.Sequential:
    """Return F: Linear to twice the width, BatchNorm, ReLU, dropout and Linear."""
    return disentangler(width, dropout, 2 * width).append(nn.Linear(2 * width, out_width))


class GatedPooling(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.patch_weights = nn.Sequential(
            nn.Linear(width, width, bias=False), nn.BatchNorm1d(width), nn.Sigmoid()
        )
        self.refine = mlp(width, width, dropout)
        hidden = max(width // 12, 1)
        self.gate = nn.Sequential(
            mlp(width, width, dropout),
            nn.Linear(width, hidden),
            nn.ReLU(),
            nn.Linear(hidden, width),
            nn.Sigmoid(),
        )

    def forward(self, v: Tensor, patches: Tensor) -> Tensor:
        """Return a unit feature [B, E], from v [B, E] and unit patches X [B, L, E]."""
        weights = self.patch_weights(patches.flatten(0, 1)).view_as(patches).mean(dim=2)
        g = self.refine((weights[..., None] * patches).mean(dim=1))
        return F.normalize((1 + self.gate(v)).float() * g, dim=-1)


def distance_to_objects(mean: Tensor, variance: Tensor, t_obj: Tensor) -> Tensor:
    """Return R [B, O, E], the root mean square over patches of Z − t_o, from Z's moments [B, E]."""
    return torch.sqrt(variance[:, None] + (mean[:, None] - t_obj).square())

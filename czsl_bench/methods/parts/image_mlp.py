"""The embedder that maps a frozen image feature into the space of the pairs."""

from torch import nn


def image_mlp(width: int, out_width: int, dropout: float, hidden: int = 768) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(width, hidden),
        nn.LayerNorm(hidden),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.Linear(hidden, out_width),
    )

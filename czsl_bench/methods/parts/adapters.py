"""Bottleneck adapters."""

from torch import Tensor, nn


def zero(*layers: nn.Linear) -> None:
    """Initialise layers to zero, so that an untrained adapter leaves the backbone unchanged."""
    for layer in layers:
        for param in layer.parameters():
            nn.init.zeros_(param)


class Bottleneck(nn.Module):
    """g(x) = scale · U·drop(act(D·x)); the caller adds the residual. Biases start at zero."""

    def __init__(
        self,
        width: int,
        hidden: int,
        activation: nn.Module | None = None,
        *,
        dropout: float = 0.0,
        scale: float = 1.0,
        start_at_zero: bool = True,
    ) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.activation = nn.ReLU() if activation is None else activation
        self.dropout, self.scale = nn.Dropout(dropout), scale
        nn.init.zeros_(self.down.bias)
        nn.init.zeros_(self.up.bias)
        if start_at_zero:
            zero(self.up)

    def hidden(self, x: Tensor) -> Tensor:
        return self.dropout(self.activation(self.down(x)))

    def forward(self, x: Tensor) -> Tensor:
        out = self.up(self.hidden(x))
        return out if self.scale == 1 else self.scale * out

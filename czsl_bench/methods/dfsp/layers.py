"""How DFSP's fusion maps one modality to the other."""

from torch import Tensor, nn

BLOCK_BYTES = 4 * 24  # bytes that a block saves for backward, for each value of its input


class Memory(nn.Module):
    """Maps one modality's tokens [B, L, D] to the other's length and width: [B, L', D']."""

    def __init__(self, source: tuple[int, int], target: tuple[int, int], dropout: float) -> None:
        super().__init__()
        self.channels = nn.Linear(source[1], target[1])
        # The release has a bias here. It adds one constant to all channels of a token, which
        # Cross's LayerNorm cancels whenever dropout is off.
        self.tokens = nn.Linear(source[0], target[0], bias=False)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.tokens(self.channels(x).mT).mT).float()

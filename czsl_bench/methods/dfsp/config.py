"""DFSP's settings."""

from dataclasses import dataclass

from czsl_bench.api import require, require_at_least, require_choice, require_dropout


@dataclass
class DFSPConfig:
    fusion: str = "t2i"  # text into the image; "i2t": the image into text; "bif": both
    mix: float = 0.8  # the unfused feature's share, on both sides
    primitive_weight: float = 0.01  # α, of the attribute and object losses
    prompt_weight: float = 0.1  # β, of the unfused pair loss
    dropout: float = 0.3  # on the vocabulary
    fusion_dropout: float = 0.3  # on cross-attention's memory, and in the self-attention blocks
    fusion_lr: float | None = None  # None: train.lr, which the prompts use

    def __post_init__(self) -> None:
        require_choice("method.fusion", self.fusion, ("t2i", "i2t", "bif"))
        require(0 <= self.mix <= 1, "method.mix", self.mix, "0 to 1")
        require_dropout(self, "dropout", "fusion_dropout")
        require_at_least(0, "method", self, "primitive_weight", "prompt_weight", "fusion_lr")

"""CAILA's settings. The defaults here are the release's; the general recipe changes some."""

from dataclasses import dataclass, field

from czsl_bench.api import require, require_at_least, require_dropout
from czsl_bench.methods.parts.aliases import require_aliases


@dataclass
class CAILAConfig:
    bottleneck_ratio: int = 4  # a tower's width divided by its adapters' hidden width
    start_at_zero: bool = False  # True: adapters add nothing until they have trained
    adapted_blocks: int | None = None  # how many of the last image blocks train; None: all
    mixture_blocks: int | None = None  # how many of the last blocks mix adapters; None: half
    primitive_scale: float = 20.0  # initial logit scales s_a and s_o, as a multiple of s_c
    dropout: float = 0.5  # on the normalised pair feature
    shift_rate: float = 0.1  # the share of samples whose attribute or object is swapped
    aliases: list[str] = field(default_factory=list)  # "label=words for its prompts"

    def __post_init__(self) -> None:
        require_at_least(1, "method", self, "bottleneck_ratio", "adapted_blocks", "mixture_blocks")
        require_at_least(0.001, "method", self, "primitive_scale")
        require_dropout(self, "dropout")
        require(0 <= self.shift_rate <= 1, "method.shift_rate", self.shift_rate, "0 to 1")
        require_aliases(self.aliases)

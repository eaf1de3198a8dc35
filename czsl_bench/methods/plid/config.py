"""PLID's settings."""

from dataclasses import dataclass

from czsl_bench.api import require, require_at_least, require_dropout, user_path
from czsl_bench.methods.plid.descriptions import SENTENCES, TEMPLATES


@dataclass
class PLIDConfig:
    descriptions: str = TEMPLATES  # or a file
    description_source: str = ""  # what wrote the file, for the record
    descriptions_per_pair: int = 64  # N
    views: int = 8  # of each image, beside its centre crop
    mix: float = 0.1  # λ in evaluation: the primitives' share of the score
    primitive_weight: float = 0.1  # u, the weight of the attribute and object losses
    smoothing: float = 0.0  # ε
    margin_by_object: bool = False
    tune_last_block: bool = False
    primitive_dropout: float = 0.3
    block_dropout: float = 0.5  # r
    head_dropout: float = 0.1
    prompt_lr: float | None = None  # None: train.lr

    def __post_init__(self) -> None:
        require_at_least(1, "method", self, "descriptions_per_pair")
        require_at_least(0, "method", self, "views", "primitive_weight", "prompt_lr")
        require_dropout(self, "smoothing", "primitive_dropout", "block_dropout", "head_dropout")
        require(0 <= self.mix <= 1, "method.mix", self.mix, "0 to 1")
        source, count = self.descriptions, self.descriptions_per_pair
        found = source == TEMPLATES or user_path(source).is_file()
        require(found, "method.descriptions", source, f"{TEMPLATES}, or a table of descriptions")
        enough = source != TEMPLATES or count <= len(SENTENCES)
        expected = f"at most the {len(SENTENCES)} templates, or give method.descriptions=FILE"
        require(enough, "method.descriptions_per_pair", count, expected)

"""DCDA's settings; each ablation in the paper is one of them."""

from dataclasses import dataclass, field

from czsl_bench.api import added_setting, require, require_at_least, require_choice, require_dropout
from czsl_bench.methods.parts.aliases import require_aliases
from czsl_bench.methods.parts.prompts import PREFIX

RULES = ("uniform", "most", "least", "tail")


@dataclass
class DCDAConfig:
    # Text side
    l_adapters: bool = True  # off: the text tower and its embeddings stay frozen
    graph: bool = True  # off: the embeddings still train
    gnn: str = "gcn"
    gnn_hidden: int = 4096
    gnn_dropout: float = 0.5
    l_blocks: int = 3
    l_position: str = "inside"  # after the attention and after the MLP; "outside": after the block
    embeddings: str = "pieces"  # or "primitives": one averaged vector a name, as in CSP
    primitive_dropout: float = 0.3  # for "primitives" alone
    prefix: str = added_setting(PREFIX)  # of all three kinds of prompt
    # Each is "label=words for its prompts".
    aliases: list[str] | None = added_setting(None)  # noqa: RUF009 - it returns a field

    # Image side
    v_adapters: bool = True
    auxiliaries: bool = True  # off: the target is its own auxiliary in training too
    v_blocks: int = 3
    v_position: str = "outside"
    image_tower: str = "frozen"  # "adapters" below the V-Adapters, or "finetuned"
    bottleneck_ratio: int = 4  # for "adapters": the tower's width over theirs
    # As released: each token attends to the same token of the batch's other images.
    attend_across_batch: bool = added_setting(False)

    # Choosing auxiliaries
    sampling: list[str] = field(default_factory=lambda: ["most", "least"])  # one rule a batch
    representatives: int = 5  # n

    def __post_init__(self) -> None:
        require_choice("method.gnn", self.gnn, ("gcn", "gat"))
        require_choice("method.l_position", self.l_position, ("inside", "outside"))
        require_choice("method.v_position", self.v_position, ("inside", "outside"))
        require_choice("method.embeddings", self.embeddings, ("pieces", "primitives"))
        require_choice("method.image_tower", self.image_tower, ("frozen", "adapters", "finetuned"))
        require_dropout(self, "gnn_dropout", "primitive_dropout")
        require(bool(self.prefix.strip()), "method.prefix", self.prefix, f"words, as {PREFIX!r}")
        require_aliases(self.aliases or ())
        sizes = ("gnn_hidden", "l_blocks", "v_blocks", "bottleneck_ratio", "representatives")
        require_at_least(1, "method", self, *sizes)
        known = bool(self.sampling) and set(self.sampling) <= set(RULES)
        require(known, "method.sampling", self.sampling, f"a list of: {', '.join(RULES)}")


def last_blocks(key: str, count: int, depth: int) -> range:
    """Return the indices of a tower's last `count` blocks."""
    require(count <= depth, key, count, f"at most the tower's {depth} blocks")
    return range(depth - count, depth)


def sites_of(position: str) -> tuple[str, ...]:
    """Return the halves of a block that an adapter follows."""
    return ("attend", "feed") if position == "inside" else ("feed",)

"""How a run's memory for activations is divided among the parts of a model."""

from dataclasses import dataclass

GB = 2**30


@dataclass(frozen=True)
class MemoryBudget:
    """Bytes. The text tower takes one half, and the image tower and the heads share the other."""

    total: int

    @property
    def text_tower(self) -> int:
        return self.total // 2

    @property
    def image_tower(self) -> int:
        return self.total // 4

    @property
    def image_tower_without_heads(self) -> int:
        """For a method whose layers after the towers take next to no memory."""
        return self.total // 2

    def head(self, among: int) -> int:
        """Return one share, if `among` heads, such as fusion layers, are held at once."""
        return self.total // 4 // among

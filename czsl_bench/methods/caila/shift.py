"""Primitive concept shift: some samples take their attribute or object from another image."""

import numpy as np
from torch import Tensor

from czsl_bench.api import Batch, Task
from czsl_bench.methods.caila.adapters import PRIMITIVES
from czsl_bench.methods.parts.partners import ATTR, OBJ, PartnerIndex


def shifted(batch: Batch, role: str, field: str) -> Tensor:
    """Return a field of the batch, in which the donors of one role take their rows."""
    own, donors = getattr(batch, field), batch.partners.get(role)
    return own.index_put((donors.rows,), getattr(donors, field)) if donors else own


class DonorSampler:
    """Draws an "attr" or an "obj" donor for some images, such that the new pair is a seen one."""

    def __init__(self, task: Task, rate: float) -> None:
        self.index, self.rate = PartnerIndex(task), rate

    def __call__(
        self, images: np.ndarray, batch_number: int, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        donors = np.full((2, len(images)), -1)
        for row in np.flatnonzero(rng.random(len(images)) < self.rate):
            shifted = int(rng.integers(2))
            donors[shifted, row] = self._donor(self.index.pair_of[images[row]], shifted, rng)
        return dict(zip(PRIMITIVES, donors, strict=True))

    def _donor(self, pair: int, shifted: int, rng: np.random.Generator) -> int:
        others = self.index.neighbours(pair, shared=OBJ if shifted == ATTR else ATTR)
        new_pair = rng.choice(others) if len(others) else pair
        primitives = self.index.pairs[:, shifted]
        return self.index.image_among(np.flatnonzero(primitives == primitives[new_pair]), rng)

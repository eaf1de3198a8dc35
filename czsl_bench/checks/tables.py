"""Tables of scores, made as evaluation makes them, and when two of them count as equal."""

from collections.abc import Sequence

import torch
from torch import Tensor

from czsl_bench.checks.report import Fault
from czsl_bench.checks.toy_model import ToyModel
from czsl_bench.config import WORLDS
from czsl_bench.loading.inputs import Inputs
from czsl_bench.runtime.seeds import seed_everything
from czsl_bench.training.audit import tolerance
from czsl_bench.training.method_calls import Prepared, prepare, score_grid_samples
from czsl_bench.training.snapshot import restored_afterwards

# Validation images of several pairs. No other size in the toy dataset or a tiny tower is seven.
IMAGES = (0, 2, 6, 8, 10, 13, 16)

Tables = dict[str, Tensor]  # by world


class Table:
    """Scores [K, B, C] in one world, under K settings of the method's inference weights."""

    def __init__(self, model: ToyModel, world: str, order: Tensor | None = None) -> None:
        self.model, self.world, self.method = model, world, model.method.eval()
        pairs = model.dataset.world_pairs(world)
        self.columns = torch.arange(len(pairs))
        self.pairs = pairs if order is None else pairs[order]
        if not model.needs.transductive:
            self.prepared = self._prepare()

    def _prepare(self) -> Prepared:
        return prepare(self.method, self.pairs, self.world, self.model.feasibility)

    def scores(
        self,
        indices: Sequence[int] = IMAGES,
        chunks: Sequence[Tensor] | None = None,
        inputs: Inputs | None = None,
    ) -> Tensor:
        """Encode the images once, and score them against each chunk of columns in turn."""
        images = self.model.images(indices, inputs)
        if not self.model.needs.transductive:
            return self._scores(images, self.prepared, chunks)
        seed_everything(0)
        with restored_afterwards(self.method, frozen_weights=True):
            return self._scores(images, self._prepare(), chunks)

    def _scores(
        self, images: Tensor, prepared: Prepared, chunks: Sequence[Tensor] | None
    ) -> Tensor:
        parts = [(prepared, columns) for columns in chunks or [self.columns]]
        scores = score_grid_samples(self.method, images, parts)
        if bad := int((~scores.isfinite()).sum()):
            raise Fault(
                f"{bad} of {scores.numel()} scores in the {self.world} world are NaN or infinite.",
                "A division by zero, a log of zero or a mask of -inf. The core masks pairs itself.",
            )
        return scores


def worlds_of(model: ToyModel) -> Sequence[str]:
    """Return the worlds in which a run would score this model."""
    return [model.task.world] if model.task.world else WORLDS


def all_scores(model: ToyModel, inputs: Inputs | None = None) -> Tables:
    return {world: Table(model, world).scores(inputs=inputs) for world in worlds_of(model)}


def require_same(expected: Tensor, got: Tensor, when: str, cause: str) -> None:
    """Raise a Fault unless `got` equals `expected`, or as many of its first rows as it has."""
    rows = got.shape[1]
    error = (got - expected[:, :rows]).abs()
    if (error > tolerance(expected)[:, :rows]).any():
        raise Fault(
            f"Scores change by up to {error.max():.3g} {when}; they vary among images by "
            f"{expected.std(dim=1).mean():.3g}.",
            cause,
        )


def require_all_same(expected: Tables, got: Tables, when: str, cause: str) -> None:
    for world, scores in expected.items():
        require_same(scores, got[world], f"in the {world} world {when}", cause)

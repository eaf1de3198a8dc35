"""The one interface behind which every method runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from czsl_bench.backbones.image import Depth
from czsl_bench.backbones.towers import Backbone
from czsl_bench.config import NoSettings
from czsl_bench.release import Release
from czsl_bench.runtime.hardware import full_precision
from czsl_bench.task import Batch, Needs, Rows, Sampler, Task

Loss = Tensor | Mapping[str, "Loss"]
T = TypeVar("T")


class Outputs(NamedTuple):
    """What a method computes of a training batch, on the way to its loss."""

    encoded: Any  # the images' features, as `encode` returns them
    prepared: Any  # the classifiers, as `prepare` returns them
    # "pair" [B, S] is over the seen pairs. Many methods add "attr" [B, A] and "obj" [B, O].
    logits: Mapping[str, Tensor]


class Method(nn.Module):
    """Scores images against attribute–object pairs.

    Only `prepare` is required: by default an image is its frozen feature, a score is the scaled
    cosine of the two, and the loss is cross-entropy over the seen pairs. Every parameter that
    requires a gradient trains. `prepare`, `encode` and `loss` run under mixed precision; in
    evaluation `score` runs in float32, on float32 copies of what the first two returned.
    """

    # The `method.*` keys: a dataclass whose fields all have defaults.
    Config: ClassVar[Any] = NoSettings
    # Raise it when a change to the method moves its scores. Runs of two versions never mix.
    version: ClassVar[int] = 1
    # If set, a backbone that has no text tower is refused before any run starts.
    needs_text_tower: ClassVar[bool] = False
    # What `encode` receives: "pooled" features [B, E], tokens [B, M, width] after so many blocks,
    # or "pixels". The core runs the tower up to there without gradients, and caches the result.
    frozen_depth: Depth = "pooled"
    # Draws partner images for each training batch.
    sampler: Sampler | None = None
    # Values to try on validation, by the name of an attribute that only `score` reads.
    inference_grid: Mapping[str, Sequence[float]] = {}
    # Knowledge from outside the dataset and backbone, for the record: ("word vectors: glove",).
    side_information: tuple[str, ...] = ()
    # The prompt of a method that does not train, for the record: "a photo of {attr} {obj}".
    zero_shot_prompt: str | None = None
    # The trained tensors whose rows belong to names: {"vocabulary": "primitives"}. Any module of
    # the method may have this too, and a subclass adds to its parent's.
    named_rows: Mapping[str, str | Rows | None] = {}

    seen_pairs: Tensor  # the task's, on the method's device

    def __init__(self, config: Any, backbone: Backbone, task: Task) -> None:
        super().__init__()
        self.config, self.backbone, self.task = config, backbone, task
        # The world that `prepare` and `score` are called for and, in the open one, its feasibility
        # [A, O] on the CPU, if any. The core sets both; in training they are the task's.
        self.world, self.feasibility = task.world or "closed", task.feasibility
        self.step_cache: Any = None  # the trainer's; see `prepare_seen`
        self.grid_cache: dict[Any, Any] | None = None  # the scorer's; see `once_for_grid`
        self.register_buffer("seen_pairs", task.seen_pairs.to(self.device), persistent=False)

    @classmethod
    def needs(cls, config: Any) -> Needs:
        """Say what the task must hold beyond the training split."""
        return Needs()

    @property
    def device(self) -> torch.device:
        return self.backbone.compute.device

    def prepare(self, pairs: Tensor) -> Any:
        """Return all that depends on `pairs` [P, 2], a world's whole list, and not on an image.

        Like `encode`, it returns a tensor, or tuples, named tuples, lists and dicts of tensors.
        """
        raise NotImplementedError

    def encode(self, images: Tensor) -> Any:
        """Return all that depends on the images and not on the candidates."""
        return images

    def score(self, encoded: Any, prepared: Any, columns: Tensor) -> Tensor:
        """Return [B, C] scores; column j is for row `columns[j]` of the prepared pairs."""
        return self.backbone.logit_scale * cosine(encoded, prepared[columns])

    def loss(self, batch: Batch) -> Loss:
        """Return the mean loss of a batch, or its terms by name, which are summed and logged."""
        return self.loss_from(self.training_outputs(batch), batch)

    def training_outputs(self, batch: Batch) -> Outputs:
        """Return the features and logits that the loss is made of."""
        encoded, prepared = self.encode(batch.images), self.prepare_seen()
        columns = torch.arange(len(self.seen_pairs), device=self.device)
        return Outputs(encoded, prepared, {"pair": self.score(encoded, prepared, columns)})

    def loss_from(self, outputs: Outputs, batch: Batch) -> Loss:
        """Return the loss of `outputs`. Extend it to add a term without a second forward pass."""
        return F.cross_entropy(outputs.logits["pair"], batch.seen_idx)

    def forward(self, batch: Batch) -> Loss:
        return self.loss(batch)

    def prepare_seen(self) -> Any:
        """Return `prepare(seen_pairs)`, computed once for all batches of an optimiser step."""
        if self.step_cache is None:
            return self.prepare(self.seen_pairs)
        return self.step_cache.get(lambda: self.prepare(self.seen_pairs))

    def once_for_grid(self, function: Callable[..., T], *arguments: Any) -> T:
        """In `score`, return `function(*arguments)`, computed once for the whole inference grid.

        The function must not read the grid's attributes, nor may `score` change its result.
        """
        if self.grid_cache is None:
            return function(*arguments)
        key = (function, *map(id, arguments))
        if key not in self.grid_cache:
            # Holding the arguments stops Python from reusing their ids.
            self.grid_cache[key] = function(*arguments), arguments
        return self.grid_cache[key][0]

    def on_cpu(self, pairs: Tensor) -> Tensor:
        """Return `pairs` on the CPU. For the seen pairs, that does not wait for the device."""
        return self.task.seen_pairs if pairs is self.seen_pairs else pairs.cpu()

    def require_candidates(self, pairs: Tensor) -> None:
        """Raise a BenchError if some of `pairs` can't be scored. Runs before any training."""

    def param_groups(self) -> list[dict[str, Any]] | None:
        """Return what trains, as torch's groups; `lr` and `weight_decay` default to the recipe's.

        None means no training.
        """
        params = [param for param in self.parameters() if param.requires_grad]
        return [{"params": params}] if params else None

    def fit_to_images(self, batches: Iterator[Batch]) -> None:
        """Learn without gradients from the training images, in order, before any epoch.

        What it learns belongs in a persistent buffer or a trained parameter.
        """

    @classmethod
    def release_settings(cls, release: Release) -> dict[str, Any]:
        """Return the settings, by dotted key, that a checkpoint of the paper's own code implies.

        They replace the recipe's, and the user's overrides replace them.
        """
        return {}

    def from_release(self, release: Release) -> dict[str, Tensor]:
        """Return all that the method trains, by its own names, from such a checkpoint."""
        raise NotImplementedError

    def end_step(self, step: int) -> None:
        """Act after `step` optimiser steps, counted from 1, as to update a moving average."""

    def end_epoch(self, epoch: int) -> None:
        """Act after `epoch` epochs, counted from 1. State that changes belongs in a buffer."""

    def primitive_features(self, encoded: Any) -> tuple[Tensor, Tensor] | None:
        """Return the images' attribute and object features [B, E], if the method has them."""
        return None

    def held_bytes(self, pairs: Tensor, training: bool) -> int:
        """Estimate the memory that `prepare(pairs)` needs at once, however it chunks.

        A run that would pass its budget is refused before training starts.
        """
        return 3 * len(pairs) * self.backbone.image.feature_width * 4


def cosine(rows: Tensor, columns: Tensor) -> Tensor:
    """Return the cosines [B, C] of rows [B, E] with columns [C, E] or [B, C, E], in float32."""
    with full_precision(rows.device):
        rows, columns = F.normalize(rows.float(), dim=-1), columns.float()
        products = rows @ columns.T if columns.ndim == 2 else (columns @ rows[..., None])[..., 0]
        return products / torch.linalg.vector_norm(columns, dim=-1).clamp(min=1e-12)

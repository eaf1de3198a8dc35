"""What a method is told: the task when it is built, and a batch at each step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from czsl_bench.runtime.distributed import SINGLE_PROCESS


@dataclass(frozen=True)
class Needs:
    """What a method asks for beyond the training split. Tables mark `unseen_pairs`."""

    unseen_pairs: bool = False  # the world's pairs by name, as `Task.world_pairs`
    per_world: bool = False  # one training for each world, with `Task.world` and feasibility
    # An image's scores may depend on other evaluated images. Such a method is ranked apart.
    transductive: bool = False
    views: int = 0  # AugMix views of each image. With any, images are [B, 1 + views, …].
    image_blocks: int = 0  # the fewest that the image tower must have
    # A registered method that trains as this one does. Its finished runs are reused.
    trained_as: str | None = None


@dataclass(frozen=True, eq=False)
class Task:
    """The vocabulary and the training labels. Pairs are rows of (attribute, object) indices.

    Its tensors are on the CPU. It holds nothing of validation or test, unless `Needs` asks.
    """

    attrs: tuple[str, ...]
    objs: tuple[str, ...]
    seen_pairs: Tensor  # [S, 2], sorted
    train_seen_idx: Tensor  # [N]: each training image's row in `seen_pairs`
    world: str | None = None
    world_pairs: Tensor | None = None  # [P, 2]: of `world`, or else of the closed world
    feasibility: Tensor | None = None  # [A, O], 0 for seen pairs; per-world training, open

    @property
    def num_attrs(self) -> int:
        return len(self.attrs)

    @property
    def num_objs(self) -> int:
        return len(self.objs)

    @property
    def train_labels(self) -> Tensor:
        """Each training image's pair: [N, 2]."""
        return self.seen_pairs[self.train_seen_idx]


RowName = tuple[str, ...]


@dataclass(frozen=True)
class Rows:
    """What the rows of a tensor belong to, so that `train.init_from` can match them by name."""

    # "attrs", "objs", "primitives" (attributes, then objects), "pairs" (all A·O), "seen_pairs",
    # or a function that names the rows that the tensor has for a task.
    of: str | Callable[[Task], Sequence[RowName]]
    axis: int = 0
    starts_from_words: bool = True  # if not, a new name can't be scored without training


@dataclass(frozen=True, eq=False)
class Batch:
    """Training images, as `Method.frozen_depth` asks for them, and their labels [B].

    `partners` holds a batch for each role that the method's sampler drew. In such a batch, `rows`
    says which image of the main batch each partner belongs to.
    """

    images: Tensor
    attr_idx: Tensor
    obj_idx: Tensor
    seen_idx: Tensor  # rows of `Task.seen_pairs`
    rows: Tensor
    partners: Mapping[str, "Batch"] = field(default_factory=dict)
    # Each image's index among the training images, as in `Task.train_seen_idx`.
    image_idx: Tensor = field(kw_only=True)
    # Joins the rows [B, …] that all processes have of this batch, with gradients.
    gather: Callable[[Tensor], Tensor] = field(default_factory=lambda: SINGLE_PROCESS.gather)


# Takes a batch's training-image indices [B], the number of batches before it and a generator.
# Returns, for each role, a training-image index per image [B], or -1 for no partner.
Sampler = Callable[[np.ndarray, int, np.random.Generator], Mapping[str, np.ndarray]]

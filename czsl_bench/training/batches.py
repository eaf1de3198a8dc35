"""Cuts an epoch into steps and batches. Each depends on the seed and its number alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from czsl_bench.config import TrainConfig
from czsl_bench.errors import PluginError
from czsl_bench.loading.images import Request
from czsl_bench.loading.inputs import Inputs
from czsl_bench.method import Method
from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes
from czsl_bench.runtime.hardware import to_device
from czsl_bench.runtime.seeds import derived_seed
from czsl_bench.task import Batch, Task

_ORDER, _PARTNERS, _AUGMENTATION = 0, 1, 2  # separate random streams


@dataclass(frozen=True)
class BatchIndices:
    """A batch before its images are loaded: indices into the training split."""

    images: np.ndarray
    partners: Mapping[str, np.ndarray]  # as long as `images`; -1 for none
    seed: int  # of the augmentation, and the same in a whole epoch
    processes: Processes = SINGLE_PROCESS  # if every one of them has some rows of the batch

    @property
    def request(self) -> Request:
        indices = np.array([self.images, *self.partners.values()], np.int64)
        return indices[indices >= 0].tolist(), self.seed


def batch_starts(num_images: int, batch_size: int) -> range:
    """A lone last image joins the batch before it, since BatchNorm can't train on one."""
    lone = num_images > batch_size > 1 and num_images % batch_size == 1
    return range(0, num_images - lone, batch_size)


def augmentation_seed(seed: int, epoch: int) -> int:
    """No method or batch has a say in it, so runs of one seed share their augmented features."""
    return derived_seed(seed, _AUGMENTATION, epoch)


def draw_epoch(
    method: Method, train: TrainConfig, seed: int, epoch: int
) -> list[list[BatchIndices]]:
    """Return the batches of each optimiser step of an epoch, counted from 0."""
    num_images = len(method.task.train_seen_idx)
    order = np.random.default_rng(derived_seed(seed, _ORDER, epoch)).permutation(num_images)
    batches = np.split(order, list(batch_starts(num_images, train.batch_size))[1:])
    first = epoch * len(batches)
    drawn = [draw_batch(method, each, seed, first + i, epoch) for i, each in enumerate(batches)]
    return [drawn[i : i + train.accumulate] for i in range(0, len(drawn), train.accumulate)]


def draw_batch(
    method: Method, images: np.ndarray, seed: int, number: int, epoch: int = 0
) -> BatchIndices:
    """Draw the partners of a batch, if the method wants any."""
    rng = np.random.default_rng(derived_seed(seed, _PARTNERS, number))
    drawn = method.sampler(images.copy(), number, rng) if method.sampler else {}
    partners = {role: np.asarray(indices) for role, indices in drawn.items()}
    for role, indices in partners.items():
        known = np.all((indices >= -1) & (indices < len(method.task.train_seen_idx)))
        if indices.shape != images.shape or indices.dtype.kind not in "iu" or not known:
            raise PluginError(
                f"Its sampler returns {indices!r} for {role!r}. "
                f"Return {len(images)} indices of training images, with -1 for no partner."
            )
    return BatchIndices(images, partners, augmentation_seed(seed, epoch))


def own_share(
    steps: Sequence[Sequence[BatchIndices]], method: Method, processes: Processes
) -> list[list[BatchIndices]]:
    """Cut this process's rows out of each batch. A small batch leaves the last processes out."""
    least = 2 if any(isinstance(module, _BatchNorm) for module in method.modules()) else 1

    def cut(batch: BatchIndices) -> Iterator[BatchIndices]:
        takers = min(processes.size, max(len(batch.images) // least, 1))
        if processes.rank < takers:
            rows = slice(processes.rank, None, takers)
            partners = {role: indices[rows] for role, indices in batch.partners.items()}
            sharing = processes if takers == processes.size else SINGLE_PROCESS
            yield BatchIndices(batch.images[rows], partners, batch.seed, sharing)

    return [[own for batch in step for own in cut(batch)] for step in steps]


def load_steps(
    steps: Sequence[Sequence[BatchIndices]], inputs: Inputs, task: Task
) -> Iterator[list[Batch]]:
    """Yield each step's batches, on the run's device."""
    loaded = inputs.batches([batch.request for step in steps for batch in step])
    for step in steps:
        images = islice(loaded, len(step))
        yield [_assemble(batch, each, task) for batch, each in zip(step, images, strict=True)]


def _assemble(batch: BatchIndices, images: Tensor, task: Task) -> Batch:
    roles = [batch.images, *batch.partners.values()]
    batches = []
    for indices, part in zip(
        roles, images.split([int((r >= 0).sum()) for r in roles]), strict=True
    ):
        rows = np.flatnonzero(indices >= 0)
        seen_idx = task.train_seen_idx[indices[rows]]
        attr_idx, obj_idx = task.seen_pairs[seen_idx].unbind(dim=1)
        own_rows, image_idx = torch.from_numpy(rows), torch.from_numpy(indices[rows]).long()
        fields = torch.stack([attr_idx, obj_idx, seen_idx, own_rows, image_idx])
        attr_idx, obj_idx, seen_idx, own_rows, image_idx = to_device(fields, images.device)
        batches.append(Batch(part, attr_idx, obj_idx, seen_idx, own_rows, image_idx=image_idx))
    partners = dict(zip(batch.partners, batches[1:], strict=True))
    return replace(batches[0], partners=partners, gather=batch.processes.gather)

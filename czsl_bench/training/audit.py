"""Tests whether an image's scores depend on the other images that are evaluated."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from czsl_bench.method import Method
from czsl_bench.training.snapshot import restored_afterwards

_OF_SPREAD, _OF_SIZE = 1e-3, 1e-5
_FEWEST, _MOST, _ONE_IN = 4, 16, 200


def sample_size(num_images: int) -> int:
    """Return how many of a validation split's images the audit takes."""
    size = min(max(num_images // _ONE_IN, _FEWEST), _MOST)
    return min(size + size // 2, num_images)


def tolerance(scores: Tensor) -> Tensor:
    """Return how far float32 rounding may move each of the scores [K, B, C].

    It is a share of how much a pair's score varies among images, which a random tower makes
    small. Medians set its floor, so that a few masked pairs can't hide a fault in the others.
    """
    spread, size = _spread_and_size(scores)
    return _OF_SPREAD * spread + _OF_SIZE * size


def _spread_and_size(scores: Tensor) -> tuple[Tensor, Tensor]:
    spread, size = scores.std(dim=1, keepdim=True), scores.abs()
    usual_spread = spread.flatten(1).median(dim=1).values[:, None, None]
    usual_size = size.flatten(1).median(dim=1).values[:, None, None]
    return spread.maximum(usual_spread), size.maximum(usual_size)


def find_dependence(
    method: Method, images: Tensor, scores_of: Callable[[Tensor], Tensor]
) -> str | None:
    """Say when an image's scores change, or return None if they never do.

    `scores_of` gives [K, B, C] for a batch. Two thirds of `images` make the batch, and the rest
    replace every other image in it. The method is left as it was.
    """
    batch, others = images.tensor_split([len(images) - len(images) // 3])
    if not len(others):
        batch, others = images, images[:1]
    mixed = batch.clone()
    mixed[1::2] = others[: len(batch) // 2]

    with restored_afterwards(method) as restore:
        expected = scores_of(batch.clone())
        restore()
        # In a batch of the same shape, an image in the same row is rounded in the same way. These
        # two comparisons can therefore be strict in bfloat16 too.
        strict = tolerance(expected)
        if ((scores_of(mixed) - expected).abs() > strict)[:, ::2].any():
            return "when other images share its batch"
        if ((scores_of(batch.clone()) - expected).abs() > strict).any():
            return "after other images have been scored"

        # Another row or shape rounds differently, so most images must change, and by much more.
        spread, size = _spread_and_size(expected)
        rounding = max(16 * torch.finfo(method.backbone.compute.dtype).eps, 1e-3)
        loose = 0.1 * spread + rounding * size

        def most_change(scores: Tensor) -> bool:
            rows = slice(scores.shape[1])
            changed = ((scores - expected[:, rows]).abs() > loose[:, rows]).any(dim=2).any(dim=0)
            return 2 * int(changed.sum()) > len(changed)

        if most_change(scores_of(batch.roll(1, dims=0)).roll(-1, dims=1)):
            return "when its batch is in another order"
        with suppress(Exception):  # a method that fails on a batch of one can still be evaluated
            if most_change(torch.cat([scores_of(image[None]) for image in batch[:2]], dim=1)):
                return "when it is scored alone"
    return None

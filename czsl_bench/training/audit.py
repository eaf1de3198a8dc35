"""Tests whether an image's scores depend on the other images that are evaluated."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from czsl_bench.loading.inputs import Inputs
from czsl_bench.method import Method
from czsl_bench.records import Audit
from czsl_bench.runtime.seeds import seed_everything
from czsl_bench.training.method_calls import score_grid_samples
from czsl_bench.training.scorer import Scorer, evaluation_order
from czsl_bench.training.snapshot import restored_afterwards

_SPREAD_TOLERANCE, _SIZE_TOLERANCE = 1e-3, 1e-5  # relative
_SMALLEST_BATCH, _LARGEST_BATCH = 4, 16
_VAL_IMAGES_PER_ROW = 200  # between those, the batch grows with the split
_AUDITED_PAIRS = 2048  # at most, of each world


def audit(scorer: Scorer, val: Inputs, worlds: Sequence[str]) -> Audit:
    """Test a sample of `val` in this process. The scorer keeps the worlds that it prepares."""
    if scorer.declared:
        return Audit(images=0, finding="as the method declares")
    method = scorer.method
    rows = evaluation_order(val.split, "shuffled")[: sample_size(len(val.split))]
    prepared = scorer.chunks.fitting(lambda: [scorer.prepared(world) for world in worlds])
    columns = [torch.arange(0, each.count, -(-each.count // _AUDITED_PAIRS)) for each in prepared]

    def scores_of(images: Tensor, seed: int) -> Tensor:
        seed_everything(seed)
        return score_grid_samples(method, images, list(zip(prepared, columns, strict=True)))

    sample = next(val.batches([(rows, 0)]))
    finding = scorer.chunks.fitting(lambda: find_dependence(method, sample, scores_of))
    return Audit(images=len(rows), finding=finding)


def sample_size(num_images: int) -> int:
    """Return how many of a validation split's images the audit takes."""
    size = min(max(num_images // _VAL_IMAGES_PER_ROW, _SMALLEST_BATCH), _LARGEST_BATCH)
    return min(size + size // 2, num_images)


def tolerance(scores: Tensor) -> Tensor:
    """Return how far float32 rounding may move each of the scores [K, B, C].

    It is a share of how much a pair's score varies among images, which a random tower makes
    small. Medians set its floor, so that a few masked pairs can't hide a fault in the others.
    """
    spread, size = _spread_and_size(scores)
    return _SPREAD_TOLERANCE * spread + _SIZE_TOLERANCE * size


def _spread_and_size(scores: Tensor) -> tuple[Tensor, Tensor]:
    spread, size = scores.std(dim=1, keepdim=True), scores.abs()
    usual_spread = spread.flatten(1).median(dim=1).values[:, None, None]
    usual_size = size.flatten(1).median(dim=1).values[:, None, None]
    return spread.maximum(usual_spread), size.maximum(usual_size)


def find_dependence(
    method: Method, images: Tensor, scores_of: Callable[[Tensor, int], Tensor]
) -> str | None:
    """Say when an image's scores change, or return None if they never do.

    `scores_of` gives [K, B, C] for a batch and a seed. Two thirds of `images` make the batch, and
    the rest replace every other image in it. The method is left as it was.
    """
    batch, others = images.tensor_split([len(images) - len(images) // 3])
    if not len(others):
        batch, others = images, images[:1]
    mixed = batch.clone()
    mixed[1::2] = others[: len(batch) // 2]

    with restored_afterwards(method) as restore:
        expected = scores_of(batch.clone(), 0)
        restore()
        # In a batch of the same shape, an image in the same row is rounded in the same way. These
        # two comparisons can therefore be strict in bfloat16 too.
        strict = tolerance(expected)
        if ((scores_of(mixed, 0) - expected).abs() > strict)[:, ::2].any():
            return "when other images share its batch"
        if ((scores_of(batch.clone(), 0) - expected).abs() > strict).any():
            return "after other images have been scored"

        # Another row or shape rounds differently, so most images must change, and by much more.
        spread, size = _spread_and_size(expected)
        rounding = max(16 * torch.finfo(method.backbone.compute.dtype).eps, 1e-3)
        loose = 0.1 * spread + rounding * size

        def most_change(scores: Tensor) -> bool:
            rows = slice(scores.shape[1])
            changed = ((scores - expected[:, rows]).abs() > loose[:, rows]).any(dim=2).any(dim=0)
            return 2 * int(changed.sum()) > len(changed)

        rolled = scores_of(batch.roll(1, dims=0), 0).roll(-1, dims=1)
        finding = "when its batch is in another order" if most_change(rolled) else None
        with suppress(Exception):  # a method that fails on a batch of one can still be evaluated
            alone = torch.cat([scores_of(image[None], 0) for image in batch[:2]], dim=1)
            finding = finding or ("when it is scored alone" if most_change(alone) else None)
        # Noise that stays on in evaluation differs from row to row, and is no dependence on images.
        if finding and ((scores_of(batch.clone(), 1) - expected).abs() > strict).any():
            return None
        return finding


@torch.no_grad()
def perturb(params: Iterable[Tensor], scale: float | None = None, seed: int = 1) -> None:
    """Move each weight, since an adapter at zero passes any test of invariance.

    Without `scale`, each tensor moves by an amount that suits it.
    """
    generator = torch.Generator().manual_seed(seed)
    for param in params:
        noise = torch.randn(param.shape, generator=generator).to(param.device)
        # A lone gate must not stay near zero by an unlucky draw.
        param += scale * noise if scale is not None else _step(param) * (noise + noise.sign())


def _step(param: Tensor) -> float:
    """Enough to open a layer that starts at zero; too little to flip a temperature's sign."""
    size = float(param.square().mean().sqrt())
    if param.ndim > 1 and param.numel():
        return max(0.1 * size, 0.15 / param[0].numel() ** 0.5)
    return 0.1 * size if size > 5e-3 else 0.05

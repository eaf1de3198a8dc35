"""Calls a method's `prepare`, `encode` and `score` as every evaluation does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from czsl_bench.errors import PluginError
from czsl_bench.method import Method
from czsl_bench.runtime.attributes import temporarily
from czsl_bench.runtime.hardware import full_precision


@dataclass(frozen=True)
class Prepared:
    """What a method's `prepare` returned, and its `world` and `feasibility` at the time."""

    value: Any
    attributes: Mapping[str, Any]
    count: int  # of the pairs


def _widened(value: Any) -> Any:
    return tree_map_only(Tensor, lambda x: x.float() if x.is_floating_point() else x, value)


@torch.no_grad()
def prepare(
    method: Method, pairs: Tensor, world: str, feasibility: Tensor | None = None
) -> Prepared:
    """Call the method's `prepare` as evaluation does."""
    attributes = {"world": world, "feasibility": feasibility if world == "open" else None}
    with temporarily(method, **attributes), method.backbone.compute.autocast():
        return Prepared(_widened(method.prepare(pairs.to(method.device))), attributes, len(pairs))


@torch.no_grad()
def encode(method: Method, images: Tensor) -> Any:
    """Call the method's `encode` as evaluation does."""
    with method.backbone.compute.autocast():
        return _widened(method.encode(images))


@torch.no_grad()
def score(
    method: Method,
    encoded: Any,
    prepared: Prepared,
    columns: Tensor,
    num_images: int,
    inference: Mapping[str, float] | None = None,
) -> Tensor:
    """Call the method's `score` as evaluation does, and check the block's shape."""
    attributes = {**prepared.attributes, **(inference or {})}
    with temporarily(method, **attributes), full_precision(method.device):
        scores = method.score(encoded, prepared.value, columns.to(method.device))
    expected = (num_images, len(columns))
    if not isinstance(scores, Tensor) or scores.shape != expected:
        got = f"shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else type(scores)
        raise PluginError(
            f"Its scores have {got}, and the expected shape is {expected}. "
            "Return a row for each image and a column for each entry of `columns`."
        )
    return scores.detach().float()


def score_grid_samples(
    method: Method, images: Tensor, parts: Sequence[tuple[Prepared, Tensor]]
) -> Tensor:
    """Return scores [K, B, C] for the columns of each part in turn, at K inference weights.

    Those are the method's own and, if it has a grid, the grid's middle and end. A weight of zero
    hides a branch, so a test of the method must try others too.
    """
    grid = method.inference_grid
    middle = {name: values[len(values) // 2] for name, values in grid.items()}
    last = {name: values[-1] for name, values in grid.items()}
    encoded, tables = encode(method, images), []
    for inference in [{}, middle, last] if grid else [{}]:
        blocks = [score(method, encoded, *part, len(images), inference).clone() for part in parts]
        tables.append(torch.cat(blocks, dim=1))
    return torch.stack(tables)

"""GDE's decomposition and score. Nothing trains by gradient."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from czsl_bench.api import (
    Backbone,
    Batch,
    Method,
    Rows,
    Task,
    full_precision,
    require,
    require_choice,
)
from czsl_bench.methods.gde.sphere import intrinsic_mean, log_map, sinc
from czsl_bench.methods.parts.pair_rows import all_pairs
from czsl_bench.methods.parts.prompts import WrittenPrompts

PREFIX = "an image of a"
TEMPERATURES = tuple(step / 100 for step in range(1, 31))
_SIGLIP_BIAS = -16.545  # of SigLIP SO400M, which the release uses


@dataclass
class GDEConfig:
    source: str = "images"  # or "prompts": decompose the text features of all A×O pairs
    weights: str = "text"  # of a pair's images: by their likeness to its prompt, or "uniform"
    temperature: float | None = None  # T, of those weights; None: chosen on validation

    def __post_init__(self) -> None:
        require_choice("method.source", self.source, ("images", "prompts"))
        require_choice("method.weights", self.weights, ("text", "uniform"))
        allowed = self.temperature is None or self.temperature > 0
        expected = "a number above 0, or null to choose it on validation"
        require(allowed, "method.temperature", self.temperature, expected)


class Candidates(NamedTuple):
    pairs: Tensor
    angles: Tensor  # ‖d_a + d_o‖: [temperatures, P]


class GDE(Method):
    Config = GDEConfig
    named_rows = {
        "attr_directions": Rows("attrs", axis=1, starts_from_words=False),
        "obj_directions": Rows("objs", axis=1, starts_from_words=False),
    }
    # Each has an entry for each temperature.
    centres: Tensor  # μ [E]
    attr_directions: Tensor  # d_a [A, E]
    obj_directions: Tensor  # d_o [O, E]

    def __init__(self, config: GDEConfig, backbone: Backbone, task: Task) -> None:
        super().__init__(config, backbone, task)
        if config.source == "prompts" or config.weights == "text":
            self.prompts = WrittenPrompts(backbone.text, task, PREFIX)
        self.temperatures: tuple[float, ...] = (config.temperature or TEMPERATURES[0],)
        if config.source == "images" and config.weights == "text" and config.temperature is None:
            self.temperatures = TEMPERATURES
            self.inference_grid = {"temperature": TEMPERATURES}
        self.temperature = self.temperatures[0]
        count, width = len(self.temperatures), backbone.image.feature_width
        self.register_buffer("centres", torch.zeros(count, width))
        self.register_buffer("attr_directions", torch.zeros(count, task.num_attrs, width))
        self.register_buffer("obj_directions", torch.zeros(count, task.num_objs, width))

    def fit_to_images(self, batches: Iterator[Batch]) -> None:
        if self.config.source == "prompts":
            pairs = all_pairs(self.task).to(self.device)
            self.decompose(
                0, self.text_features(pairs), pairs, torch.ones_like(pairs[:, 0]).float()
            )
            return
        v = torch.cat([F.normalize(batch.images) for batch in batches])
        seen_idx = self.task.train_seen_idx.to(self.device)
        likeness = torch.zeros_like(v[:, 0])  # v·t
        if self.config.weights == "text":
            likeness = (v * self.text_features(self.seen_pairs)[seen_idx]).sum(dim=1)
        for index, temperature in enumerate(self.temperatures):
            logits = likeness / temperature
            if self.config.weights == "text" and not self.backbone.text.causal:
                logits = F.logsigmoid(logits + _SIGLIP_BIAS)
            weights = softmax_within(logits, seen_idx, len(self.seen_pairs))
            self.decompose(index, v, self.seen_pairs[seen_idx], weights)

    def text_features(self, pairs: Tensor) -> Tensor:
        """Return t [P, E], normalised."""
        with self.backbone.compute.autocast():
            return F.normalize(self.backbone.text(self.prompts.pairs(pairs)))

    def decompose(self, index: int, v: Tensor, labels: Tensor, weights: Tensor) -> None:
        """Set μ, d_a and d_o of one temperature, from unit features v [N, E] of pairs [N, 2]."""
        self.centres[index] = mu = intrinsic_mean(v, weights)
        weighted = weights[:, None] * log_map(mu, v)
        tables = self.attr_directions[index], self.obj_directions[index]
        for directions, primitive_idx in zip(tables, labels.unbind(dim=1), strict=True):
            sums = torch.zeros_like(directions).index_add(0, primitive_idx, weighted)
            totals = weights.new_zeros(len(directions)).index_add(0, primitive_idx, weights)
            directions.copy_(sums / totals.clamp(min=1e-12)[:, None])  # zero without images

    def prepare(self, pairs: Tensor) -> Candidates:
        attr_idx, obj_idx = pairs.unbind(dim=1)
        with full_precision(self.device):
            angles = torch.cdist(self.attr_directions, -self.obj_directions)  # [temperatures, A, O]
        return Candidates(pairs, angles[:, attr_idx, obj_idx])

    def encode(self, images: Tensor) -> Tensor:
        return F.normalize(images)

    def score(self, encoded: Tensor, prepared: Candidates, columns: Tensor) -> Tensor:
        """Return v·Exp(d_a + d_o). It is expanded, so that no pair needs a vector of its own."""
        v, index = encoded, self.temperatures.index(self.temperature)
        attr_idx, obj_idx = prepared.pairs[columns].unbind(dim=1)
        angles = prepared.angles[index, columns]
        by_attr, by_obj = v @ self.attr_directions[index].T, v @ self.obj_directions[index].T
        by_centre = (v @ self.centres[index])[:, None]
        return angles.cos() * by_centre + sinc(angles) * (by_attr[:, attr_idx] + by_obj[:, obj_idx])

    def held_bytes(self, pairs: Tensor, training: bool) -> int:
        return 4 * len(self.temperatures) * (len(pairs) + self.task.num_attrs * self.task.num_objs)


def softmax_within(logits: Tensor, groups: Tensor, count: int) -> Tensor:
    """Return the softmax of logits [N] within each of `count` groups."""
    largest = logits.new_zeros(count).scatter_reduce(0, groups, logits, "amax", include_self=False)
    weights = (logits - largest[groups]).exp()
    return weights / weights.new_zeros(count).index_add(0, groups, weights)[groups]

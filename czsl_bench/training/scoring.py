"""Streams a method's scores into evaluators, a block at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from czsl_bench.config import EvalConfig
from czsl_bench.data.layout import Dataset, Split
from czsl_bench.errors import PluginError
from czsl_bench.evaluation import Evaluation, Evaluator
from czsl_bench.loading.inputs import Inputs
from czsl_bench.method import Method
from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes
from czsl_bench.runtime.hardware import full_precision
from czsl_bench.runtime.progress import progress


@dataclass(frozen=True)
class Setting:
    """One way to evaluate: a world, the method's inference weights and the mask's thresholds."""

    world: str
    inference: Mapping[str, float] = field(default_factory=dict)
    thresholds: Mapping[str, float] | None = None  # None: search, where there is feasibility


@dataclass(frozen=True)
class Prepared:
    """What a method's `prepare` returned, and the attributes that told it the world."""

    value: Any
    told: Mapping[str, Any]


@contextmanager
def _attributes(method: Method, values: Mapping[str, Any]) -> Iterator[None]:
    before = {name: getattr(method, name) for name in values}
    try:
        for name, value in values.items():
            setattr(method, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(method, name, value)


def _widened(value: Any) -> Any:
    return tree_map_only(Tensor, lambda x: x.float() if x.is_floating_point() else x, value)


@torch.no_grad()
def prepare(
    method: Method, pairs: Tensor, world: str, feasibility: Tensor | None = None
) -> Prepared:
    """Call the method's `prepare` as evaluation does."""
    told = {"world": world, "feasibility": feasibility if world == "open" else None}
    with _attributes(method, told), method.backbone.compute.autocast():
        return Prepared(_widened(method.prepare(pairs.to(method.device))), told)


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
    with _attributes(method, {**prepared.told, **(inference or {})}), full_precision(method.device):
        scores = method.score(encoded, prepared.value, columns.to(method.device))
    expected = (num_images, len(columns))
    if not isinstance(scores, Tensor) or scores.shape != expected:
        got = f"shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else type(scores)
        raise PluginError(
            f"Its scores have {got}, and the expected shape is {expected}. "
            "Return a row for each image and a column for each entry of `columns`."
        )
    return scores.float()


class Scorer:
    """Evaluates a method, with its weights as they are when a world is first asked for."""

    def __init__(
        self,
        method: Method,
        dataset: Dataset,
        config: EvalConfig,
        feasibility: Tensor | None,
        processes: Processes = SINGLE_PROCESS,
    ) -> None:
        self.method, self.dataset, self.config = method.eval(), dataset, config
        self.feasibility = feasibility  # [A, O]
        self.processes = processes
        self._prepared: dict[str, Any] = {}

    def evaluator(self, split: Split, setting: Setting) -> Evaluator:
        feasibility = self.feasibility if setting.world == "open" else None
        return Evaluator(
            self.dataset.world_pairs(setting.world),
            self.dataset.train.pairs,
            split.pairs,
            split.labels,
            world=setting.world,
            topk=self.config.topk,
            feasibility=None if feasibility is None else feasibility.flatten(),
            thresholds=None if feasibility is None else setting.thresholds,
        )

    def evaluate(self, inputs: Inputs, settings: Sequence[Setting]) -> list[Evaluation]:
        """Encode each image once, and score it under every setting."""
        evaluators = [self.evaluator(inputs.split, setting) for setting in settings]
        for setting in settings:
            self._world(setting.world)
        for rows, encoded in self.encodings(inputs):
            for setting, evaluator in zip(settings, evaluators, strict=True):
                for i, block in enumerate(self.blocks(encoded, len(rows), setting)):
                    evaluator.update(block, rows.start, i * self.config.pair_chunk)
        if self.processes.size > 1:
            for evaluator in evaluators:
                for rank, part in enumerate(self.processes.all_gather(evaluator.part())):
                    if rank != self.processes.rank:
                        evaluator.merge(part)
        return [evaluator.finish() for evaluator in evaluators]

    def encodings(self, inputs: Inputs) -> Iterator[tuple[range, Any]]:
        """Yield this process's batches. They are whole, so each rounds as in one process."""
        count, size = len(inputs.split), self.config.batch_size
        batches = self.processes.shard(
            [range(i, min(i + size, count)) for i in range(0, count, size)]
        )
        loaded = inputs.batches([(list(rows), 0) for rows in batches])
        with progress(f"Scoring {inputs.split.name}", sum(map(len, batches)), "image") as bar:
            for rows, images in zip(batches, loaded, strict=True):
                yield rows, encode(self.method, images)
                bar.update(len(rows))

    def blocks(self, encoded: Any, images: int, setting: Setting) -> Iterator[Tensor]:
        """Yield a batch's scores for each chunk of the world's pairs."""
        prepared, chunks = self._world(setting.world)
        for chunk in chunks:
            yield score(self.method, encoded, prepared, chunk, images, setting.inference)

    def _world(self, world: str) -> tuple[Prepared, Sequence[Tensor]]:
        if world not in self._prepared:
            pairs = self.dataset.world_pairs(world)
            chunks = torch.arange(len(pairs), device=self.method.device).split(
                self.config.pair_chunk
            )
            self._prepared[world] = prepare(self.method, pairs, world, self.feasibility), chunks
        return self._prepared[world]

    def setting(self, world: str, inference: Mapping[str, float] | None = None) -> Setting:
        """Return a world's setting before any search: with the user's threshold, if given."""
        given = self.config.threshold
        thresholds = None if given is None else {"standard": given, "exact": given}
        return Setting(world, inference or {}, thresholds)

    def select_settings(
        self, val: Inputs, worlds: Sequence[str]
    ) -> list[tuple[Setting, Evaluation]]:
        """Search each world's inference weights and thresholds; the first best AUC wins."""
        grid = self.method.inference_grid
        points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        settings = [self.setting(world, point) for world in worlds for point in points]
        tried = list(zip(settings, self.evaluate(val, settings), strict=True))
        chosen = []
        for world in worlds:
            own = [each for each in tried if each[0].world == world]
            setting, result = max(own, key=lambda each: each[1].metrics["standard"]["AUC"])
            chosen.append((Setting(world, setting.inference, result.thresholds), result))
        return chosen

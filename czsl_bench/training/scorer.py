"""Streams a method's scores into evaluators, a block at a time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from czsl_bench.backbones.chunks import Chunks
from czsl_bench.config import EvalConfig
from czsl_bench.data.layout import Dataset, Split
from czsl_bench.evaluation import Evaluation, Evaluator
from czsl_bench.loading.inputs import Inputs
from czsl_bench.method import Method
from czsl_bench.runtime.attributes import temporarily
from czsl_bench.runtime.distributed import SINGLE_PROCESS, Processes
from czsl_bench.runtime.progress import progress
from czsl_bench.runtime.seeds import seed_everything
from czsl_bench.training.batches import batch_starts
from czsl_bench.training.method_calls import Prepared, encode, prepare, score
from czsl_bench.training.snapshot import restored_afterwards


@dataclass(frozen=True)
class Setting:
    """One way to evaluate: a world, the method's inference weights and the mask's thresholds."""

    world: str
    inference: Mapping[str, float] = field(default_factory=dict)
    thresholds: Mapping[str, float] | None = None  # None: search, where there is feasibility


def evaluation_order(split: Split, order: str) -> list[int]:
    """Return the rows of a split in the order in which a transductive method gets them.

    The hash of an image's file is a fixed shuffle: it knows neither labels nor the records' order.
    """
    hashes = split.content_hashes
    rows = sorted(range(len(split)), key=lambda row: (hashes[row], split.images[row]))
    if order == "labels" and len(split.labels):
        rows.sort(key=split.labels.tolist().__getitem__)
    return rows


class Scorer:
    """Evaluates a method, with its weights as they are when a world is first asked for.

    A method is `transductive` if it declares so, or if an audit has found it to be.
    """

    def __init__(
        self,
        method: Method,
        dataset: Dataset,
        config: EvalConfig,
        feasibility: Tensor | None,
        processes: Processes = SINGLE_PROCESS,
        *,
        transductive: bool = False,
    ) -> None:
        self.method, self.dataset, self.config = method.eval(), dataset, config
        self.feasibility = feasibility  # [A, O]
        self.processes = processes
        self.declared = method.needs(method.config).transductive
        self.transductive = transductive or self.declared
        self._prepared: dict[str, Prepared] = {}
        self.chunks = Chunks(method.backbone)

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

    def setting(self, world: str, inference: Mapping[str, float] | None = None) -> Setting:
        """Return a world's setting before any search: with the user's threshold, if given."""
        given = self.config.threshold
        thresholds = None if given is None else {"standard": given, "exact": given}
        return Setting(world, inference or {}, thresholds)

    def select_settings(
        self, val: Inputs, worlds: Sequence[str]
    ) -> list[tuple[Setting, Evaluation]]:
        """Return each world's first best point of the inference grid, with its thresholds."""
        grid = self.method.inference_grid
        points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        settings = [self.setting(world, point) for world in worlds for point in points]
        tried = list(zip(settings, self.evaluate(val, settings), strict=True))
        chosen = []
        for world in worlds:
            own = [(setting, result) for setting, result in tried if setting.world == world]
            setting, result = max(own, key=lambda each: each[1].metrics["standard"]["AUC"])
            chosen.append((Setting(world, setting.inference, result.thresholds), result))
        return chosen

    def evaluate(self, inputs: Inputs, settings: Sequence[Setting]) -> list[Evaluation]:
        """Return a split's result under each setting."""
        if self.transductive:
            results = [self._evaluate_in_order(inputs, setting) for setting in settings]
            return self.processes.all_gather(results)[0]
        evaluators = self.chunks.fitting(lambda: self._own_part(inputs, settings))
        if self.processes.size > 1:
            for evaluator in evaluators:
                for rank, part in enumerate(self.processes.all_gather(evaluator.part())):
                    if rank != self.processes.rank:
                        evaluator.merge(part)
        return [evaluator.finish() for evaluator in evaluators]

    def cross_entropy(self, inputs: Inputs, world: str) -> float:
        """Return the mean cross-entropy of a split's scores, among the split's candidates."""
        dataset, split = self.dataset, inputs.split
        attr_idx, obj_idx = dataset.world_pairs(world).unbind(dim=1)
        is_listed = torch.full((len(dataset.attrs), len(dataset.objs)), world == "open")
        is_listed[torch.cat([dataset.train.pairs, split.pairs, split.labels]).unbind(dim=1)] = True
        is_candidate = is_listed[attr_idx, obj_idx]
        column = is_listed.flatten().cumsum(dim=0).view_as(is_listed) - 1  # the pairs are sorted
        targets, total, count = column[split.labels.unbind(dim=1)], 0.0, 0
        for rows, scores in self.scores(inputs, self.setting(world)):
            logits = scores.cpu()[:, is_candidate]
            total += F.cross_entropy(logits, targets[rows], reduction="sum").item()
            count += len(rows)
        totals, counts = zip(*self.processes.all_gather((total, count)), strict=True)
        return sum(totals) / sum(counts)

    def _own_part(self, inputs: Inputs, settings: Sequence[Setting]) -> list[Evaluator]:
        """Score this process's images. Each is encoded once for all settings."""
        evaluators = [self.evaluator(inputs.split, setting) for setting in settings]
        by_world = defaultdict(list)
        for setting, evaluator in zip(settings, evaluators, strict=True):
            by_world[setting.world].append((setting.inference, evaluator))
        prepared = {world: self.prepared(world) for world in by_world}
        for rows, encoded in self.encodings(inputs):
            for world, own in by_world.items():
                for first, columns in self.columns(prepared[world]):
                    with temporarily(self.method, grid_cache={}):  # see `once_for_grid`
                        for inference, evaluator in own:
                            block = score(
                                self.method, encoded, prepared[world], columns, len(rows), inference
                            )
                            evaluator.update(block, rows[0], first)
        return evaluators

    def _evaluate_in_order(self, inputs: Inputs, setting: Setting) -> Evaluation:
        evaluator = self.evaluator(inputs.split, setting)
        for rows, scores in self.scores(inputs, setting):
            for row, own in zip(rows, scores, strict=True):
                evaluator.update(own[None], row, 0)
        return evaluator.finish()

    def scores(self, inputs: Inputs, setting: Setting) -> Iterator[tuple[list[int], Tensor]]:
        """Yield some rows of the split at a time, with their scores [B, P]."""
        with self.from_trained_state():
            prepared = self.prepared(setting.world)
            for rows, encoded in self.encodings(inputs):
                blocks = [
                    score(self.method, encoded, prepared, columns, len(rows), setting.inference)
                    for _, columns in self.columns(prepared)
                ]
                yield rows, torch.cat(blocks, dim=1)

    @contextmanager
    def from_trained_state(self) -> Iterator[None]:
        """Make a transductive method forget, on leaving, the images that it has been shown."""
        if not self.transductive:
            yield
            return
        self._prepared.clear()
        seed_everything(0)
        with restored_afterwards(self.method, frozen_weights=True):
            yield
        self._prepared.clear()

    def encodings(self, inputs: Inputs) -> Iterator[tuple[list[int], Any]]:
        """Yield this process's batches: their rows of the split, and what `encode` returns."""
        batches = self._batches(inputs.split)
        loaded = inputs.batches([(rows, 0) for rows in batches])
        with progress(f"Scoring {inputs.split.name}", sum(map(len, batches)), "image") as bar:
            for rows, images in zip(batches, loaded, strict=True):
                yield rows, encode(self.method, images)
                bar.update(len(rows))

    def _batches(self, split: Split) -> Sequence[list[int]]:
        count, size = len(split), self.config.batch_size
        if not self.transductive:
            # Processes take whole batches, so that each batch rounds as in one process.
            batches = [list(range(i, min(i + size, count))) for i in range(0, count, size)]
            piece = self.chunks.of(size)
            own = self.processes.shard(batches)
            return [rows[i : i + piece] for rows in own for i in range(0, len(rows), piece)]
        if not self.declared:  # then the run's hash leaves out the batch size, so it must not vary
            size = EvalConfig.batch_size
        rows = np.array(evaluation_order(split, self.config.order))
        return [part.tolist() for part in np.split(rows, batch_starts(count, size)[1:])]

    def columns(self, prepared: Prepared) -> Iterator[tuple[int, Tensor]]:
        """Yield each chunk of a world's pairs, after the number of its first column."""
        # A `score` that adapts must run once for each batch, whatever the chunk size.
        size = prepared.count if self.transductive else self.chunks.of(self.config.pair_chunk)
        chunks = torch.arange(prepared.count, device=self.method.device).split(size)
        return zip(range(0, prepared.count, size), chunks, strict=True)

    def prepared(self, world: str) -> Prepared:
        """Return what the method prepares for a world's pairs. It is computed once."""
        if world not in self._prepared:
            pairs = self.dataset.world_pairs(world)
            self._prepared[world] = prepare(self.method, pairs, world, self.feasibility)
        return self._prepared[world]

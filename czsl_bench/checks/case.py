"""What the checks of one model share: how to build it, and a short training of it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from czsl_bench.backbones.loading import load_backbone
from czsl_bench.backbones.towers import Backbone
from czsl_bench.checks.tables import Table, Tables, all_scores, worlds_of
from czsl_bench.checks.toy_model import ToyModel
from czsl_bench.config import Config
from czsl_bench.data.layout import Dataset
from czsl_bench.evaluation.feasibility import feasibility_from_vectors
from czsl_bench.registry import Entry, Registry
from czsl_bench.runtime.seeds import derived_seed, seed_everything
from czsl_bench.training.batches import draw_epoch, load_steps
from czsl_bench.training.checkpoints import State, trained_state
from czsl_bench.training.fitting import fit_to_images
from czsl_bench.training.step import Optimiser

_RATE = 3e-4
_EARLY_EPOCHS = 10  # `end_epoch` is called for these, and for the recipe's last


def optimiser_at(model: ToyModel, rate: float) -> Optimiser:
    """Return a run's optimiser at one rate for all: a recipe's rates suit another backbone."""
    optimiser = Optimiser(model.method, model.config.train)
    for group in optimiser.inner.param_groups:
        group.update(lr=rate, weight_decay=0.0)
    return optimiser


class ShortTraining:
    """Two short epochs, each followed by `end_epoch` and by scoring, as in a run."""

    def __init__(self, model: ToyModel) -> None:
        self.model, method = model, model.method
        self.losses: list[float] = []
        self.epochs: list[tuple[State, Tables]] = []
        self.moved: list[str] = []  # frozen parameters that changed
        self.next_loss = 0.0  # of one more batch, which a resumed run must match
        if not model.trained:
            self.epochs.append(({}, all_scores(model)))
            return

        frozen = {n: p.clone() for n, p in method.named_parameters() if not p.requires_grad}
        optimiser, last = optimiser_at(model, _RATE), max(model.config.train.epochs, 2)
        self._epoch(optimiser, 0, ends=[1])
        model.perturb(seed=2)  # stands in for a long training
        self._epoch(optimiser, 1, ends=[*range(2, min(last, _EARLY_EPOCHS)), last])
        now = dict(method.named_parameters())
        self.moved = [name for name, old in frozen.items() if not torch.equal(old, now[name])]
        self.next_loss = model.gradients()[0]

    def _epoch(self, optimiser: Optimiser, epoch: int, ends: list[int]) -> None:
        model, method = self.model, self.model.method
        # The second epoch accumulates, which takes `prepare_seen` down its other path.
        train = replace(model.config.train, batch_size=6, accumulate=epoch + 1)
        steps = draw_epoch(method, train, 0, epoch)[: 2 - epoch]
        method.train()
        for batches in load_steps(steps, model.inputs(model.dataset.train), model.task):
            seed_everything(derived_seed(0, len(self.losses)))
            self.losses.append(optimiser.step(batches))
        method.eval()
        for number in ends:
            method.end_epoch(number)
        scores = all_scores(model)
        self.epochs.append((trained_state(method), scores))


@dataclass
class CheckCase:
    """One method on one backbone and, if it trains per world, in one world."""

    entry: Entry
    config: Config
    dataset: Dataset
    registry: Registry
    world: str | None
    folder: Path  # for checkpoints

    def build(self) -> ToyModel:
        parts = self.entry, self.config, self.dataset, self.pristine_backbone()
        world = self.world or "closed"
        model = ToyModel(*parts, seed=0, world=world, feasibility=self._feasibility())
        fit_to_images(model)
        return model

    def pristine_backbone(self) -> Backbone:
        return load_backbone(self.config.backbone, registry=self.registry)

    def _feasibility(self) -> Tensor | None:
        """Come from random word vectors, which need no download."""
        if self.config.eval.feasibility == "none":
            return None
        shape = len(self.dataset.attrs), len(self.dataset.objs)
        vectors = torch.randn(sum(shape), 8, generator=torch.Generator().manual_seed(0))
        attrs, objs = vectors.split(shape)
        return feasibility_from_vectors(attrs, objs, self.dataset.train.pairs).view(shape)

    @cached_property
    def untrained(self) -> ToyModel:
        return self.build().perturb()

    @cached_property
    def training(self) -> ShortTraining:
        return ShortTraining(self.build().perturb())

    @cached_property
    def tables(self) -> list[tuple[Table, Tensor]]:
        """Each world's table and scores; after training, since buffers at zero hide faults too."""
        model = self.untrained
        with suppress(Exception):  # the check of training reports it
            model = self.training.model
        tables = [Table(model, world) for world in worlds_of(model)]
        return [(table, table.scores()) for table in tables]

"""How many optimiser steps a training takes, and the learning rate of each."""

import math
from dataclasses import dataclass
from typing import Self

from czsl_bench.config import TrainConfig
from czsl_bench.data.layout import Dataset
from czsl_bench.training.batches import batch_starts


@dataclass(frozen=True)
class Schedule:
    train: TrainConfig
    num_images: int

    @classmethod
    def of(cls, train: TrainConfig, dataset: Dataset) -> Self:
        return cls(train, dataset.train.count_fraction(train.fraction, train.shots))

    @property
    def per_epoch(self) -> int:
        batches = len(batch_starts(self.num_images, self.train.batch_size))
        return math.ceil(batches / self.train.accumulate)

    @property
    def total(self) -> int:
        steps = self.per_epoch * self.train.epochs
        return min(steps, self.train.max_steps or steps)

    @property
    def epochs(self) -> int:
        """The number of epochs that start. `max_steps` may cut the last one short."""
        return math.ceil(self.total / self.per_epoch)

    @property
    def validates_once(self) -> bool:
        """If so, there is no epoch to select."""
        return self.train.validate_every >= self.epochs

    @property
    def can_be_extended(self) -> bool:
        """Whether a training of more epochs starts with exactly these steps."""
        return self.train.schedule == "step" and not self.train.warmup

    def lr_factor(self, step: int) -> float:
        """Return what multiplies each group's learning rate at a step, counted from 0."""
        train = self.train
        warmup_steps = math.ceil(round(train.warmup * self.total, 9))
        ramp = min((step + 1) / warmup_steps, 1) if warmup_steps else 1
        if train.schedule == "cosine":
            progress = max(step - warmup_steps, 0) / max(self.total - warmup_steps, 1)
            return ramp * (1 + math.cos(math.pi * progress)) / 2
        decays = step // self.per_epoch // train.lr_step if train.lr_step else 0
        return ramp * train.lr_gamma**decays

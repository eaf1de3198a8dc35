"""Times a few batches of each stage of a run."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import torch
from torch import Tensor

from czsl_bench.data.layout import Split
from czsl_bench.loading.images import Request
from czsl_bench.loading.inputs import Inputs
from czsl_bench.training.batches import draw_epoch, load_steps
from czsl_bench.training.model import Model
from czsl_bench.training.step import Optimiser

_STAGE_SECONDS = 5  # a stage is repeated for at least this long, and at least three times
_LONG_SECONDS = 20  # unless its repeats have taken this long
_MOST_REPEATS = 30
_SCORED_IMAGES = 128


@dataclass
class Rates:
    """What was measured of one model. Times are in seconds."""

    build: float
    tower: float = 0.0  # to decode one photo and take it through the frozen part
    augmented_tower: float = 0.0
    step: float = 0.0
    images_per_epoch: int = 0  # that the steps read, with their partners
    audit: float = 0.0  # which includes preparing the pairs
    validation: float = 0.0  # of one image
    final_audit: float = 0.0
    selection: float = 0.0  # of one image, in each world and at each inference weight
    test: float = 0.0


class _Repeated(Inputs):
    """A few images' features stand in for those of a whole split, as a full cache gives them."""

    def __init__(self, split: Split, features: Tensor) -> None:
        self.split, self.features = split, features

    def batches(self, requests: Sequence[Request]) -> Iterator[Tensor]:
        count = len(self.features)
        return (self.features[[index % count for index in indices]] for indices, _ in requests)


def measure(model: Model, trainee: Model, worlds: Sequence[str], rates: Rates) -> Rates:
    """`trainee` is the model that trains: `model` itself, or the one that it is trained as."""
    dataset, train = model.dataset, model.config.train
    rates.tower, features = _time_tower(model.inputs(dataset.val, cache=False))
    if model.trains and train.augment:
        augmented = model.inputs(dataset.train, cache=False, augment=True)
        rates.augmented_tower, _ = _time_tower(augmented)

    sample = _seen_and_unseen(dataset.val, dataset.train.pairs)
    model.val = trainee.val = val = _Repeated(sample, features)
    if model.trains:
        steps = draw_epoch(trainee.method, train, model.seed, epoch=0)
        rates.images_per_epoch = sum(len(batch.request[0]) for step in steps for batch in step)
        looped = steps * -(-_MOST_REPEATS // len(steps))
        loaded = load_steps(looped, _Repeated(dataset.train, features), trainee.task)
        optimiser = Optimiser(trainee.method.train(), train)
        rates.step = _median_seconds(lambda: optimiser.step(next(loaded)))

        world = model.training_world
        rates.audit, (scorer, _) = _timed(trainee.audited_scorer, [world])
        own = [scorer.setting(world)]
        rates.validation = _median_seconds(scorer.evaluate, val, own) / len(sample)
    rates.final_audit, (scorer, _) = _timed(model.audited_scorer, worlds)
    chosen = [setting for setting, _ in scorer.select_settings(val, worlds)]
    rates.selection = _timed(scorer.select_settings, val, worlds)[0] / len(sample)
    rates.test = _timed(scorer.evaluate, val, chosen)[0] / len(sample)
    return rates


def _time_tower(inputs: Inputs) -> tuple[float, Tensor]:
    """Return the seconds that one image takes, and the features of those that were timed."""
    size, count = inputs.trunk.batch_size, len(inputs.split)
    starts = range(0, _MOST_REPEATS * size, size)
    loaded = inputs.batches([([(start + i) % count for i in range(size)], 0) for start in starts])
    parts: list[Tensor] = []

    def load() -> None:
        parts.append(next(loaded))
        parts[-1].sum().item()  # waits for a GPU

    return _median_seconds(load) / size, torch.cat(parts)[:_SCORED_IMAGES].clone()


def _seen_and_unseen(split: Split, seen_pairs: Tensor) -> Split:
    """Return a sample of the split that has images of both kinds, as the evaluator needs."""
    seen = set(map(tuple, seen_pairs.tolist()))
    is_seen = [tuple(label) in seen for label in split.labels.tolist()]
    rows = sorted(range(len(split)), key=is_seen.__getitem__)
    places = torch.linspace(0, len(rows) - 1, min(_SCORED_IMAGES, len(rows))).round().long()
    return split.select([rows[place] for place in places])


def _timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.monotonic()
    result = work(*arguments)
    return time.monotonic() - start, result


def _median_seconds(work: Callable[..., Any], *arguments: Any) -> float:
    """The first call warms up, and counts only if it is too long to repeat."""
    first, _ = _timed(work, *arguments)
    if first > _LONG_SECONDS:
        return first
    times: list[float] = []
    while len(times) + 1 < _MOST_REPEATS and sum(times) < _LONG_SECONDS:
        times.append(_timed(work, *arguments)[0])
        if len(times) >= 3 and sum(times) >= _STAGE_SECONDS:
            break
    return median(times)

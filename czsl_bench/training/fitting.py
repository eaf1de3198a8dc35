"""One pass over the training images without gradients, for a method that has `fit_to_images`."""

from collections.abc import Iterator

import numpy as np
import torch

from czsl_bench.method import Method
from czsl_bench.runtime.hardware import full_precision
from czsl_bench.runtime.seeds import derived_seed, seed_everything
from czsl_bench.task import Batch
from czsl_bench.training.batches import batch_starts, draw_batch, load_steps
from czsl_bench.training.model import Model


def fits(model: Model) -> bool:
    """Say whether the method takes that pass. `init_from` with no epochs is scored as it is."""
    train = model.config.train
    is_transfer = bool(train.init_from) and train.epochs == 0
    return type(model.method).fit_to_images is not Method.fit_to_images and not is_transfer


@torch.no_grad()
def fit_to_images(model: Model) -> None:
    if fits(model):
        seed_everything(derived_seed(model.seed))
        with full_precision(model.method.device):
            model.method.fit_to_images(_batches(model))


def _batches(model: Model) -> Iterator[Batch]:
    train = model.dataset.train
    starts = batch_starts(len(train), model.config.train.batch_size)
    steps = [
        [draw_batch(model.method, images, model.seed, number)]
        for number, images in enumerate(np.split(np.arange(len(train)), starts[1:]))
    ]
    for (batch,) in load_steps(steps, model.inputs(train), model.task):
        yield batch

"""Peak memory against the budget, and against each method's own estimate."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial

import torch
from measuring import cost_of, print_row
from models import METHODS
from torch import Tensor
from workloads import Workload

from czsl_bench.registry import Registry
from czsl_bench.runtime.memory import GB
from czsl_bench.runtime.seeds import repeatable
from czsl_bench.training.step import backpropagate

_HEADERS = "seconds", "estimate GB", "added GB", "process GB"


def open_cgqa(options: Namespace) -> None:
    """Some images against all 278,362 pairs, from the prompts to the metrics; default budget."""
    print_row("", *_HEADERS)
    for name in options.methods or METHODS:
        _score_open_world(
            name, Workload(name, "cgqa", options, world="open", test_images=options.images)
        )


def budget(options: Namespace) -> None:
    """A C-GQA training step, and 8 images in the open world of MIT-States, under --memory-gb."""
    size = options.batch_size or "the recipe's"
    print(f"Budget {options.memory_gb} GB, {size} images a batch.")
    print_row("", *_HEADERS)
    small = {"memory_gb": options.memory_gb}
    for name in options.methods or [entry.spec.name for entry in Registry().entries("methods")]:
        _train(f"{name}, step", Workload(name, "cgqa", options, **small), options.batch_size)
        _score_open_world(
            f"{name}, open world", Workload(name, "mit-states", options, world="open", **small)
        )


def _train(label: str, work: Workload, batch_size: int) -> None:
    if not work.method.param_groups():
        return
    work.config.train.batch_size = batch_size or work.config.train.batch_size
    batches = work.load_step(work.training_inputs(cached=False))
    for param in work.method.parameters():  # like the weights, gradients are outside the budget
        if param.requires_grad:
            param.grad = torch.zeros_like(param)
    step = partial(backpropagate, work.method, batches)
    with repeatable(work.method.device):
        _measure(label, work, work.dataset.train.pairs, step, training=True)


def _score_open_world(label: str, work: Workload) -> None:
    pairs = work.dataset.world_pairs("open")
    _measure(label, work, pairs, partial(work.evaluate, "open"), training=False)


def _measure(
    label: str, work: Workload, pairs: Tensor, job: Callable[[], object], *, training: bool
) -> None:
    held = work.method.held_bytes(pairs, training)
    if held > work.method.backbone.compute.memory:
        print_row(label, "refused", held / GB)
        return
    cost = cost_of(job)
    print_row(label, cost.seconds, held / GB, cost.added_gb, cost.peak_gb)

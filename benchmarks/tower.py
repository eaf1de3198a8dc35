"""The frozen image tower: its rate, and what sharing its augmented features saves."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

import torch
from measuring import print_row, seconds_of
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from workloads import Workload

from czsl_bench.backbones.loading import load_backbone
from czsl_bench.config import BackboneConfig
from czsl_bench.loading.inputs import Inputs
from czsl_bench.loading.packed_weights import packed_weights
from czsl_bench.loading.trunk import Trunk
from czsl_bench.runtime.hardware import choose_compute
from czsl_bench.runtime.memory import keeping_freed_memory
from czsl_bench.runtime.seeds import repeatable
from czsl_bench.training.batches import draw_epoch, load_steps
from czsl_bench.training.step import Optimiser

_SIDE = 4096  # of the square matrices
_ROUNDS = 3  # the compared pieces of work take turns, so that a busy machine slows them alike


def _in_turns(*works: Callable[[], Any]) -> list[float]:
    rounds = [[seconds_of(work) for work in works] for _ in range(_ROUNDS)]
    return [sum(times) / _ROUNDS for times in zip(*rounds, strict=True)]


def rate(options: Namespace) -> None:
    """GFLOP a second of the frozen ViT-L/14, system time included, against one matrix product."""
    backbone = load_backbone(BackboneConfig("clip-vit-l14", random_weights=True))
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        backbone.image(torch.zeros(1, 3, 224, 224))
    print_row("", "tower", "product", "share")
    for precision in dict.fromkeys(["float32", choose_compute("cpu").precision]):
        backbone.use(choose_compute("cpu", precision))
        tower, product = _rates(Trunk(backbone), counter.get_total_flops())
        print_row(precision, tower, product, tower / product)


def _rates(trunk: Trunk, flops_per_image: int) -> tuple[float, float]:
    pixels = torch.randn(trunk.batch_size, 3, 224, 224)
    matrix = torch.randn(_SIDE, _SIDE).to(trunk.backbone.compute.dtype)
    works = (lambda: trunk(pixels, ["pooled"]), lambda: matrix @ matrix)
    with keeping_freed_memory(), packed_weights(trunk.backbone.compute):
        for work in works:
            work()
        tower, product = _in_turns(*works)
    return len(pixels) * flops_per_image / tower / 1e9, 2 * _SIDE**3 / product / 1e9


def augmented(options: Namespace) -> None:
    """Seconds of a step of the paper's UT-Zappos recipe, by what its augmented features find."""
    print_row("", "none kept", "first run", "second run", "first ÷ none", "speed-up")
    for name in options.methods or ["csp"]:
        with keeping_freed_memory(), repeatable(torch.device("cpu")):
            none, first, second = _step_seconds(name, options)
        print_row(name, none, first, second, first / none, first / second)


def _step_seconds(name: str, options: Namespace) -> list[float]:
    """Each round is an epoch of one step, with new draws."""
    train = Workload(name, "ut-zappos", options).config.train
    count = train.batch_size * train.accumulate
    work = Workload(name, "ut-zappos", options, train_images=count, test_images=count)
    method, optimiser = work.method.train(), Optimiser(work.method, train)

    def run(budget_gb: float) -> Callable[[], None]:
        inputs = Inputs(
            work.dataset.test,  # its photos are all different
            method.backbone,
            method.frozen_depth,
            augmentation=train.augmentation,
            views=work.needs.views,
            augmented_cache_gb=budget_gb,
        )
        epochs = iter(range(_ROUNDS))

        def epoch() -> None:
            steps = draw_epoch(method, train, seed=0, epoch=next(epochs))
            for batches in load_steps(steps, inputs, method.task):
                optimiser.step(batches)

        return epoch

    run(0)()  # warms up the kernels and Adam
    budget = work.config.augmented_cache_gb
    return _in_turns(run(0), run(budget), run(budget))

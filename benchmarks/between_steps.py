"""The work that a step leaves to the CPU, and what compiling and fusing save."""

from argparse import Namespace
from functools import partial

import torch
from measuring import print_row, seconds_of
from workloads import Workload

from czsl_bench.training.batches import draw_epoch
from czsl_bench.training.step import backpropagate

_TRAINING_IMAGES = 30338  # of MIT-States


def epoch_draw(options: Namespace) -> None:
    """Drawing the partners of an epoch of 30,338 images, the first time and later."""
    print_row("", "first, s", "later, s")
    for name in options.methods or ["dcda_prg"]:
        work = Workload(name, "mit-states", options, train_images=_TRAINING_IMAGES)
        draw = partial(seconds_of, draw_epoch, work.method, work.config.train, 0)
        print_row(name, draw(0), draw(1))


def compiling(options: Namespace) -> None:
    """What compile=true saves in a step of --batch-size images, and fusing in its update."""
    print_row("", "plain, ms", "fast, ms", "speed-up", "first, s")
    for name in options.methods or ["tomcat_base"]:
        work = Workload(name, "mit-states", options)
        work.config.train.batch_size, work.config.train.accumulate = options.batch_size, 1
        step = partial(
            backpropagate, work.method, work.load_step(work.training_inputs(cached=True))
        )
        plain = min(seconds_of(step) for _ in range(2))
        work.method.backbone.compile_blocks()
        first, fast = seconds_of(step), min(seconds_of(step) for _ in range(2))
        print_row(f"{name}, compiled", 1000 * plain, 1000 * fast, plain / fast, first)

        trained = [param for param in work.method.parameters() if param.requires_grad]
        updates = (torch.optim.Adam(trained, fused=fused).step for fused in (False, True))
        plain, fast = (min(seconds_of(update) for _ in range(5)) for update in updates)
        print_row(f"{name}, fused Adam", 1000 * plain, 1000 * fast, plain / fast)

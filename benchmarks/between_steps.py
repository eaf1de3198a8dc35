"""The work that a step leaves to the CPU, and what compiling and fusing save."""

from argparse import Namespace
from functools import partial

import numpy as np
import torch
from measuring import print_row, seconds_of
from torch import Tensor
from workloads import Workload

from czsl_bench.methods.ade import transport
from czsl_bench.methods.ade.block import ConceptBlock
from czsl_bench.training.batches import draw_epoch
from czsl_bench.training.step import backpropagate

_PROBLEMS, _TRAINING_IMAGES = 512, 30338  # of an ADE step, and of MIT-States


def ade_transport(options: Namespace) -> None:
    """A step's 512 problems of 49 × 49 cells, against POT one at a time (pip install pot)."""
    import ot

    def by_pot(affinity: Tensor, supply: Tensor, demand: Tensor) -> Tensor:
        problems = zip(*(x.double().numpy() for x in (affinity, supply, demand)), strict=True)
        flows = [ot.emd(a, b, c.max() - c, check_marginals=False) for c, a, b in problems]
        return torch.from_numpy(np.stack(flows)).float()

    solvers, problems = (by_pot, transport.best_flow), _transport_problems()
    expected, got = (solve(*problems) for solve in solvers)  # which also compiles the second
    plain, own = (min(seconds_of(solve, *problems) for _ in range(3)) for solve in solvers)
    print_row("", "POT, ms", "own, ms", "speed-up", "plans differ")
    difference = f"{(got - expected).abs().max():.0e}"
    print_row("", 1000 * plain, 1000 * own, plain / own, difference)


@torch.no_grad()
def _transport_problems() -> tuple[Tensor, Tensor, Tensor]:
    """Take them from an untrained block's attention between images of 197 random tokens."""
    block, maps = ConceptBlock(48, 12), []
    for _ in range(_PROBLEMS // 16):
        x, y = (block.project(torch.randn(16, 197, 48)) for _ in range(2))
        both = block.attention_map(x, y), block.attention_map(y, x)
        maps.append([transport.pool_cells(attention) for attention in both])
    forth, back = (torch.cat(each) for each in zip(*maps, strict=True))
    return (forth + back.mT)[:, 1:, 1:] / 2, transport.masses(back), transport.masses(forth)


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

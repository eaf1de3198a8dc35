"""The evaluator against one `max` pass over the same synthetic scores, and its memory."""

import subprocess
import sys
import time
import zipfile
from argparse import Namespace
from collections import Counter, deque
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from measuring import cost_of, print_row
from pair_lists import SIZES, PairLists, Sizes, load_lists, made_up_lists
from torch import Tensor

from czsl_bench.evaluation import Evaluator

BLOCK = (128, 32768)


@dataclass(frozen=True)
class Split:
    pairs: Tensor
    train_pairs: Tensor
    eval_pairs: Tensor
    labels: Tensor
    feasibility: Tensor | None

    def evaluator(self) -> Evaluator:
        world = "closed" if self.feasibility is None else "open"
        lists = self.pairs, self.train_pairs, self.eval_pairs, self.labels
        return Evaluator(*lists, world=world, feasibility=self.feasibility)


def split_of(lists: PairLists, world: str = "open") -> Split:
    labels = lists.test[torch.randint(len(lists.test), (lists.test_images,))]
    if world == "closed":
        pairs = torch.cat([lists.train, lists.val, lists.test]).unique(dim=0)
        return Split(pairs, lists.train, lists.test, labels, None)
    pairs = torch.cartesian_prod(torch.arange(len(lists.attrs)), torch.arange(len(lists.objs)))
    return Split(pairs, lists.train, lists.test, labels, lists.feasibility)


def score_blocks(split: Split):
    """Yield a middling model's scores: an attribute term, an object term and noise."""
    height, width = BLOCK
    attr_idx, obj_idx = split.pairs.T
    noise = torch.randn(height, len(split.pairs))  # drawing afresh would dwarf all that is timed
    primitives = torch.randn(int(attr_idx.max()) + 1, 16), torch.randn(int(obj_idx.max()) + 1, 16)
    text = (primitives[0][attr_idx] + primitives[1][obj_idx]) / 4  # [P, D]
    for row in range(0, len(split.labels), height):
        attrs, objs = split.labels[row : row + height].T
        images = primitives[0][attrs] + primitives[1][objs] + torch.randn(len(attrs), 16)
        for column in range(0, len(split.pairs), width):
            columns = slice(column, column + width)
            yield noise[: len(images), columns].addmm(images, text[columns].T), row, column


def time_split(split: Split) -> Counter:
    """Time the evaluator and both kinds of `max` on each block, taking turns to go first."""
    seconds = Counter()

    def timed(name, function, *arguments):
        start = time.process_time()
        result = function(*arguments)
        seconds[name] += time.process_time() - start
        return result

    evaluator = timed("evaluator", split.evaluator)
    for turn, (scores, row, column) in enumerate(score_blocks(split)):
        jobs = [
            ("evaluator", evaluator.update, scores, row, column),
            ("max", scores.max, 1),
            ("amax", scores.amax, 1),
        ]
        for job in jobs[turn % 3 :] + jobs[: turn % 3]:
            timed(*job)
    timed("evaluator", evaluator.finish)
    return seconds


def added_megabytes(split: Split) -> float:
    """Return what evaluating adds to the peak of making the same scores and dropping them."""

    def evaluate():
        evaluator = split.evaluator()
        for block in score_blocks(split):
            evaluator.update(*block)
        evaluator.finish()

    making = cost_of(lambda: deque(score_blocks(split), maxlen=1))
    return 1024 * (cost_of(evaluate).added_gb - making.added_gb)


def print_timings(splits: dict[str, Split]) -> None:
    print_row("", "seconds", "× max", "× amax", "added MB")
    for name, split in splits.items():
        seconds = time_split(split)
        ratios = [seconds["evaluator"] / seconds[kind] for kind in ("max", "amax")]
        memory = f"{added_megabytes(split):.0f}" if sys.platform == "linux" else ""
        label = f"{name}, {len(split.labels):,} × {len(split.pairs):,}"
        print_row(label, f"{seconds['evaluator']:.3f}", *ratios, memory)


def speed(options: Namespace) -> None:
    """Whole test splits; the open world searches all 50 thresholds in both modes."""
    cases = ("closed", "mit-states"), ("open", "mit-states"), ("open", "cgqa")
    print_timings(
        {
            f"{world} {name}": split_of(load_lists(name, options.data_root), world)
            for world, name in cases
        }
    )


def scaling(options: Namespace) -> None:
    """The evaluator with ten times the images, or the pairs; always on made-up lists."""
    base = SIZES["mit-states"]._replace(test_images=2000)
    cases = {
        "base": base,
        "10 × images": base._replace(test_images=10 * base.test_images),
        "10 × pairs": base._replace(objs=10 * base.objs),
    }
    print_timings({name: split_of(made_up_lists(sizes)) for name, sizes in cases.items()})


def write_score_file(path: Path, split: Split) -> None:
    """Write block by block. The split must have no more columns than one block."""
    attrs, objs = (np.arange(int(last) + 1).astype(str) for last in split.pairs.amax(dim=0))
    np.savez(path, attrs=attrs, objs=objs, threshold=0.4, **vars(split))
    shape = len(split.labels), len(split.pairs)
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    with (
        zipfile.ZipFile(path, "a") as archive,
        archive.open("scores.npy", "w", force_zip64=True) as member,
    ):
        np.lib.format.write_array_header_1_0(member, header)
        for scores, _, _ in score_blocks(split):
            member.write(scores.numpy().astype("<f4").tobytes())


def file_memory(options: Namespace) -> None:
    """`score` on a tiny file and on one of open MIT-States, each in a process of its own."""
    tiny = made_up_lists(Sizes(3, 4, 5, (2, 2), (2, 2), 50))
    path = options.folder / "scores.npz"
    print_row("", "seconds", "file MB", "process MB")
    for name, lists in ("tiny", tiny), ("mit-states", load_lists("mit-states", options.data_root)):
        write_score_file(path, split_of(lists))
        command = [sys.executable, "-c", LAUNCHER, sys.executable, "-c", SCORER, path]
        peak, seconds = map(float, subprocess.check_output(command).split())
        unit = 1 if sys.platform == "darwin" else 1024
        print_row(name, seconds, path.stat().st_size / 2**20, peak * unit / 2**20)
    path.unlink()


SCORER = """
import sys, torch
from czsl_bench.evaluation import score_file
torch.set_num_threads(1)
score_file(sys.argv[1], "open")
"""
# A child's peak starts at its parent's, so a small process stands in between.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_maxrss, usage.ru_utime + usage.ru_stime)
"""

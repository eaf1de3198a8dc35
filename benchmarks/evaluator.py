"""Time the evaluator against one `max` pass over the same scores, and measure its memory.

    python benchmarks/evaluator.py [--data-root DIR] [--only speed scaling file]

Scores are synthetic. Times are process CPU time on one thread. Memory needs Linux or macOS.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import tracemalloc
import zipfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate
from torch import Tensor

from czsl_bench.evaluation import Evaluator
from czsl_bench.evaluation.feasibility import load_feasibility

# Attributes, objects; training pairs; the test split's seen and unseen pairs; its images.
SIZES = {
    "mit-states": (115, 245, 1262, 400, 400, 12995),
    "cgqa": (413, 674, 5592, 888, 923, 5098),
}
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

    def closed(self) -> "Split":
        pairs = torch.cat([self.train_pairs, self.eval_pairs]).unique(dim=0)
        return Split(pairs, self.train_pairs, self.eval_pairs, self.labels, None)


def made_up_split(attrs, objs, train, seen, unseen, images) -> Split:
    pairs = torch.cartesian_prod(torch.arange(attrs), torch.arange(objs))
    order = torch.randperm(len(pairs))
    feasibility = (0.3 + 0.13 * torch.randn(len(pairs))).index_fill(0, order[:train], 0)
    listed = pairs[order[train - seen : train + unseen]]
    labels = listed[torch.randint(len(listed), (images,))]
    return Split(pairs, pairs[order[:train]], listed, labels, feasibility)


def load_split(name: str, root: Path | None) -> Split:
    if root is None:
        return made_up_split(*SIZES[name])
    folder = root / "splits" / name / "compositional-split-natural"
    lists = [
        np.loadtxt(folder / f"{split}_pairs.txt", str, comments=None, encoding="utf-8")
        for split in ("train", "val", "test")
    ]
    attrs, objs = (np.unique(names) for names in np.concatenate(lists).T)
    train, _, test = (
        torch.from_numpy(np.stack([attrs.searchsorted(x[:, 0]), objs.searchsorted(x[:, 1])], 1))
        for x in lists
    )
    pairs = torch.cartesian_prod(torch.arange(len(attrs)), torch.arange(len(objs)))
    labels = test[torch.randint(len(test), (SIZES[name][-1],))]
    path = root / "feasibility" / f"{name}.pt"
    return Split(pairs, train, test, labels, load_feasibility(path, len(attrs), len(objs), train))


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


def peak_megabytes(split: Split) -> float:
    """Return the evaluator's peak in NumPy and Python, where all of its state lives."""
    tracemalloc.start()
    evaluator = split.evaluator()
    for block in score_blocks(split):
        evaluator.update(*block)
    evaluator.finish()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def print_timings(splits: dict[str, Split]) -> None:
    rows = []
    for name, split in splits.items():
        seconds = time_split(split)
        ratios = [seconds["evaluator"] / seconds[kind] for kind in ("max", "amax")]
        shape = len(split.labels), len(split.pairs)
        rows.append([name, *shape, seconds["evaluator"], *ratios, peak_megabytes(split)])
    headers = ["", "images", "pairs", "seconds", "× max(dim=1)", "× amax(dim=1)", "peak MB"]
    print(tabulate(rows, headers, floatfmt=("", "", "", ".3f", ".2f", ".1f", ".0f")), end="\n\n")


def speed(root: Path | None) -> None:
    mit_states, cgqa = (load_split(name, root) for name in SIZES)
    print("The open world searches all 50 thresholds in both modes.")
    print_timings(
        {"closed mit-states": mit_states.closed(), "open mit-states": mit_states, "open cgqa": cgqa}
    )


def scaling(root: Path | None) -> None:
    attrs, objs, *lists, _ = SIZES["mit-states"]
    print_timings(
        {
            "base": made_up_split(attrs, objs, *lists, 2000),
            "10 × images": made_up_split(attrs, objs, *lists, 20000),
            "10 × pairs": made_up_split(attrs, 10 * objs, *lists, 2000),
        }
    )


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


def file_memory(root: Path | None) -> None:
    splits = made_up_split(3, 4, 5, 2, 2, 50), load_split("mit-states", root)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scores.npz")
        for split in splits:
            write_score_file(path, split)
            command = [sys.executable, "-c", LAUNCHER, sys.executable, "-c", SCORER, path]
            peak, seconds = map(float, subprocess.check_output(command).split())
            unit = 1 if sys.platform == "darwin" else 1024
            rows.append([path.stat().st_size / 1e6, peak * unit / 1e6, seconds])
    print(tabulate(rows, ["file MB", "peak resident MB", "seconds with imports"], floatfmt=".1f"))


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
PARTS = {"speed": speed, "scaling": scaling, "file": file_memory}


def main(argv=None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--data-root",
        type=Path,
        help="a folder with splits/ and feasibility/ (default: made-up lists of the same sizes)",
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    args = parser.parse_args(argv)
    torch.set_num_threads(1)
    for part in args.only:
        torch.manual_seed(0)
        PARTS[part](args.data_root)


if __name__ == "__main__":
    main()

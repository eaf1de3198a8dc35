"""Measure speed and memory on one CPU thread, with random weights and synthetic data."""

import argparse
import os
import tempfile
from pathlib import Path

import against_release
import between_steps
import evaluator
import loading
import memory
import models
import starting
import torch
import tower
from pair_lists import SIZES

from czsl_bench.config import PRECISIONS
from czsl_bench.errors import BenchError
from czsl_bench.runtime.hardware import choose_compute

SECTIONS = {
    "evaluator": evaluator.speed,
    "scaling": evaluator.scaling,
    "file": evaluator.file_memory,
    "prompts": models.prompts,
    "training": models.training,
    "dcda": against_release.dcda_step,
    "augmented": tower.augmented,
    "tower": tower.rate,
    "loading": loading.augmented,
    "draw": between_steps.epoch_draw,
    "compile": between_steps.compiling,
    "start": starting.start,
    "budget": memory.budget,
    "open-cgqa": memory.open_cgqa,
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name:10} {section.__doc__}" for name, section in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--only", nargs="+", choices=SECTIONS, default=SECTIONS, metavar="SECTION")
    add("--data-root", type=Path, help="holds splits/ and feasibility/ (default: made-up lists)")
    add("--methods", type=lambda text: text.split(","), help="default: each section's own")
    add("--backbone", default="clip-vit-b32", help="an architecture with a text tower")
    add("--precision", default="auto", choices=PRECISIONS)
    add("--blocks", type=int, help="keep only so many in each tower, to finish sooner")
    add("--text-blocks", type=int, help="the same, for the text tower alone")
    add("--images", type=int, default=64, help="for open-cgqa; default: %(default)s")
    add("--set", dest="overrides", nargs="+", default=(), metavar="KEY=VALUE", help="in recipes")
    add("--datasets", nargs="+", choices=SIZES, default=["ut-zappos"], help="for dcda")
    add("--baseline", type=Path, help="a checkout of b0d360e (default: one is made with git)")
    add = parser.add_argument_group("the budget and compile sections").add_argument
    add("--memory-gb", type=float, default=1.0, help="default: %(default)s")
    add("--batch-size", type=int, default=8, help="default: %(default)s; 0: the recipe's")
    return parser


def main(argv: list[str] | None = None) -> None:
    parser = make_parser()
    options = parser.parse_args(argv)
    torch.set_num_threads(1)
    compute = choose_compute("cpu", options.precision)
    cut_text = f", {options.text_blocks} text blocks" if options.text_blocks else ""
    lists = "real" if options.data_root else "made-up"
    cut = f" cut to {options.blocks} blocks" if options.blocks else ""
    print(
        f"{compute.describe()['name']}, one thread, process CPU time; torch {torch.__version__}, "
        f"{options.backbone}{cut}{cut_text} in {compute.precision}, {lists} pair lists."
    )
    with tempfile.TemporaryDirectory() as folder:
        options.folder, os.environ["CZSL_BENCH_CACHE"] = Path(folder), folder
        for name in options.only:
            print(f"\n{name}: {SECTIONS[name].__doc__}", flush=True)
            torch.manual_seed(0)
            try:
                SECTIONS[name](options)
            except (BenchError, FileNotFoundError) as error:
                parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()

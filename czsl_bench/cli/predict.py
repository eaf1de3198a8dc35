"""czsl-bench predict"""

import argparse
import json

from tabulate import tabulate

import czsl_bench
from czsl_bench.cli import finished
from czsl_bench.cli.calling import call


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help=finished.RUN_HELP)
    add("images", nargs="*", metavar="IMAGE", help="photos, folders of them, or key=value settings")
    add("--split", metavar="train|val|test", help="print CSV for the images of a split instead")
    add("--top", type=int, default=3, metavar="K", help="default: 3")
    add("--output", metavar="FILE.csv", help="write CSV instead of printing")
    add("--json", action="store_true", help="print a list of objects")
    finished.add_run_arguments(parser, "closed, if the run has it")


def execute(args: argparse.Namespace) -> int:
    images, overrides = finished.paths_and_overrides(args.images)
    predictions = call(czsl_bench.predict, args, images=images, overrides=overrides)
    if args.json:
        print(json.dumps(predictions, indent=1))
    elif args.split and not args.output:
        from czsl_bench.analysis.predict import as_csv  # it imports torch, and --help must not

        print(as_csv(predictions), end="")
    elif not args.output:
        rows = [
            (each["image"] if rank == 1 else "", rank, finished.pair_text(pair), pair["score"])
            for each in predictions
            for rank, pair in enumerate(each["top"], start=1)
        ]
        print(tabulate(rows, ["image", "rank", "pair", "score"], floatfmt=".3f"))
    return 0

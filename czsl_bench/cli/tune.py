"""czsl-bench tune"""

import argparse
import json
from dataclasses import asdict

from tabulate import tabulate

import czsl_bench
from czsl_bench.cli.calling import call
from czsl_bench.cli.grid import FILE_FLAGS, add_grid_arguments, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE.yaml", help="what to run, and the settings to search")
    add("--trials", type=int, metavar="N", help="in all, over workers; default: the file's, or 20")
    for name, shape in FILE_FLAGS.items():
        add(f"--{name}", metavar=shape, help="default: the file's")
    add_grid_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    result = call(czsl_bench.tune, args)
    if args.json:
        print(json.dumps(asdict(result), indent=1))
        return 0
    if result.trials:
        rows = [
            {
                "method": trial["method"],
                "dataset": trial["dataset"],
                **trial["settings"],
                "validation AUC": trial["validation"] and round(100 * trial["validation"], 2),
                "state": trial["state"],
            }
            for trial in result.trials
        ]
        print(f"{tabulate(rows, 'keys')}\n\nBest on validation: {json.dumps(result.best)}\n")
    show(result.records, None, args)
    return 0

"""czsl-bench run"""

import argparse
from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

import czsl_bench
from czsl_bench.cli.calling import call
from czsl_bench.cli.grid import Records, add_grid_arguments, report
from czsl_bench.runtime.memory import GB


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--methods", required=True, metavar="NAME,…", help="see `czsl-bench list methods`")
    add("--datasets", default="demo", metavar="NAME|FOLDER,…", help="default: demo")
    add("--backbone", metavar="NAME", help="default: the recipe's")
    add("--recipe", metavar="paper|short|general", help="default: the dataset's")
    add("--seeds", default="0", metavar="0,1,2", help="default: 0")
    add("--worlds", default="closed,open", metavar="closed,open", help="default: both")
    add("--estimate", action="store_true", help="time a few batches, and print each run's cost")
    add_grid_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    if args.estimate and not args.json:
        print(_estimates(call(czsl_bench.run, args)))
        return 0
    return report(lambda: (call(czsl_bench.run, args), None), args)


def _estimates(runs: Records) -> str:
    names = ["method", "dataset", "backbone", "recipe", "seed", "status"]
    rows = [
        {name: run[name] for name in names}
        | {
            "hours": f"{run['seconds'] / 3600:.2f}",
            "disk GB": f"{run['disk_bytes'] / GB:.2f}",
            "memory GB": f"{run['memory_bytes'] / GB:.1f}",
            "published AUC": _published(run["published"] or {}),
        }
        for run in runs
    ]
    hours = sum(run["seconds"] for run in runs) / 3600
    disk = sum(run["disk_bytes"] for run in runs) / GB
    table = tabulate(rows, "keys", disable_numparse=True)
    return f"{table}\n\nIn all, about {hours:.2f} hours and {disk:.2f} GB of disk."


def _published(worlds: Mapping[str, Any]) -> str:
    aucs = {world: metrics["AUC"] for world, metrics in worlds.items() if metrics["AUC"]}
    return ", ".join(f"{100 * auc:.1f} {world}" for world, auc in aucs.items()) or "none"

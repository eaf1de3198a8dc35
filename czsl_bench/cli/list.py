"""czsl-bench list"""

import argparse
import json

from tabulate import tabulate

import czsl_bench
from czsl_bench.registry import KINDS, list_available


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", choices=[*KINDS, "runs"], help="default: all but runs")
    parser.add_argument("--out", default="results", metavar="DIR", help="the runs' folder")
    parser.add_argument("--json", action="store_true", help="print a list of objects")


def execute(args: argparse.Namespace) -> int:
    if args.kind == "runs":
        return _list_runs(args)
    items = list_available(args.kind)
    if args.json:
        print(json.dumps(items, indent=1))
        return 0
    tables = []
    for kind in dict.fromkeys(item["kind"] for item in items):
        rows = [(i["name"], i["summary"], i["plugin"]) for i in items if i["kind"] == kind]
        tables.append(tabulate(rows, [kind, "summary", "plugin"], disable_numparse=True))
    print("\n\n".join(tables))
    return 0


def _list_runs(args: argparse.Namespace) -> int:
    runs = czsl_bench.list_runs(args.out)
    if args.json:
        print(json.dumps(runs, indent=1))
        return 0
    named = ["dataset", "backbone", "method", "config_hash", "seed", "status"]
    rows = []
    for run in runs:
        validation = run.get("validation", {}).items()
        changes = run.get("changes", {}).items()
        rows.append(
            [
                *(run[key] for key in named),
                ", ".join(f"{world} {100 * auc:.1f}" for world, auc in validation),
                " ".join(f"{key}={value}" for key, value in changes),
            ]
        )
    headings = [*named, "validation AUC", "changes to the recipe"]
    print(tabulate(rows, headings, disable_numparse=True) if rows else f"{args.out} holds no runs.")
    for run in runs:
        if "error" in run:
            print(f"\n{run['run_dir']}: {run['error']}")
    return 0

"""czsl-bench run"""

import argparse
import json
import sys
from contextlib import redirect_stdout
from typing import Any

from czsl_bench.errors import BenchError, RunsFailed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("overrides", nargs="*", metavar="key=value", help="settings, such as train.epochs=3")
    add("--methods", required=True, metavar="NAME,…", help="see `czsl-bench list methods`")
    add("--datasets", default="demo", metavar="NAME|FOLDER,…", help="default: demo")
    add("--backbone", metavar="NAME", help="default: the recipe's")
    add("--seeds", default="0", metavar="0,1,2", help="default: 0")
    add("--worlds", default="closed,open", metavar="closed,open", help="default: both")
    add("--data-root", metavar="DIR", help="holds the datasets; default: $CZSL_BENCH_DATA or data")
    add("--out", default="results", metavar="DIR", help="default: results")
    add("--json", action="store_true", help="print the result records, not a table")
    add("--force", action="store_true", help="train again where a run is finished")
    add("--dry-run", action="store_true", help="list what would run")
    add("--allow-flaws", action="store_true", help="go on despite unusable or leaked images")


def execute(args: argparse.Namespace) -> int:
    from czsl_bench.training.grid import run

    try:
        with redirect_stdout(sys.stderr):  # whatever a plugin prints must not spoil the JSON
            records = run(
                *(args.methods, args.datasets),
                backbone=args.backbone,
                seeds=args.seeds,
                worlds=args.worlds,
                data_root=args.data_root,
                out=args.out,
                overrides=args.overrides,
                force=args.force,
                dry_run=args.dry_run,
                allow_flaws=args.allow_flaws,
            )
    except RunsFailed as failed:
        if failed.records:
            _show(failed.records, args)
        if all(isinstance(error, BenchError) for _, error in failed.failures):
            raise
        print(f"czsl-bench: error: {failed}", file=sys.stderr)
        return 1
    _show(records, args)
    return 0


def _show(records: list[dict[str, Any]], args: argparse.Namespace) -> None:
    from tabulate import tabulate

    if args.json:
        print(json.dumps(records, indent=1))
    elif args.dry_run:
        print(tabulate(records, "keys"))
    else:
        from czsl_bench.reporting.leaderboard import render

        print(render(records), end="")

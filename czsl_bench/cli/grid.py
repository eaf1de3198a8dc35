"""The flags and the output that `run` and `study` share."""

import argparse
import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

from czsl_bench.errors import BenchError, RunsFailed
from czsl_bench.runtime.environment import is_main_process

Records = list[dict[str, Any]]


def add_grid_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("overrides", nargs="*", metavar="key=value", help="settings, such as train.epochs=3")
    add("--data-root", metavar="DIR", help="holds the datasets; default: $CZSL_BENCH_DATA or data")
    add("--out", default="results", metavar="DIR", help="default: results")
    add("--json", action="store_true", help="print the result records, not a table")
    add("--force", action="store_true", help="train again where a run is finished")
    add("--dry-run", action="store_true", help="list what would run")
    add("--allow-flaws", action="store_true", help="go on despite unusable or leaked images")
    add("--launcher", metavar="slurm|local", help="make each run a job; default: run in place")
    add(
        "--job",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a submitit parameter, such as slurm_partition=gpu; may be repeated",
    )


def grid_options(args: argparse.Namespace) -> dict[str, Any]:
    names = ("overrides", "data_root", "out", "force", "dry_run", "allow_flaws", "launcher", "job")
    return {name: getattr(args, name) for name in names}


def report(work: Callable[[], tuple[Records, str | None]], args: argparse.Namespace) -> int:
    """Print what `work` returns: the records, and their table unless it is the leaderboard."""
    try:
        with redirect_stdout(sys.stderr):  # whatever a plugin prints must not spoil the JSON
            records, table = work()
    except RunsFailed as failed:
        if not is_main_process():
            return 0  # torchrun would stop the first process before it had named the failures
        if failed.records:
            _show(failed.records, None, args)
        if all(isinstance(error, BenchError) for _, error in failed.failures):
            raise
        print(f"czsl-bench: error: {failed}", file=sys.stderr)
        return 1
    if is_main_process():
        _show(records, table, args)
    return 0


def _show(records: Records, table: str | None, args: argparse.Namespace) -> None:
    from tabulate import tabulate

    from czsl_bench.reporting.leaderboard import render

    if args.json:
        print(json.dumps(records, indent=1))
    elif args.dry_run:
        print(tabulate(records, "keys"))
    else:
        print(table or render(records), end="")

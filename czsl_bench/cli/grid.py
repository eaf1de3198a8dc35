"""The flags and the output that `run`, `study` and `tune` share."""

import argparse
import json
import sys
from collections.abc import Callable
from typing import Any

from tabulate import tabulate

from czsl_bench.errors import BenchError, RunsFailed
from czsl_bench.runtime.environment import is_main_process

Records = list[dict[str, Any]]

# The flags that replace what a study's or a search's file says, and the shape of each value.
FILE_FLAGS = {
    "methods": "NAME,…",
    "datasets": "NAME|FOLDER,…",
    "backbone": "NAME",
    "recipe": "paper|short|general",
    "seeds": "0,1,2",
    "worlds": "closed,open",
}


def add_grid_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("overrides", nargs="*", metavar="key=value", help="settings, such as train.epochs=3")
    add("--data-root", metavar="DIR", help="holds the datasets; default: $CZSL_BENCH_DATA or data")
    add("--out", default="results", metavar="DIR", help="default: results")
    add("--json", action="store_true", help="print the result records, not a table")
    add("--force", action="store_true", help="train again where a run is finished")
    add("--same-code", action="store_true", help="an edit moves no score: keep the earlier runs")
    add("--dry-run", action="store_true", help="list the runs, their steps and settings")
    add("--allow-flaws", action="store_true", help="go on despite unusable or leaked images")
    add("--launcher", metavar="slurm|local", help="make each run a job; default: run in place")
    add(
        "--job",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a submitit parameter, such as slurm_partition=gpu; may be repeated",
    )


def report(work: Callable[[], tuple[Records, str | None]], args: argparse.Namespace) -> int:
    """Print what `work` returns: the records, and their table unless it is the leaderboard."""
    try:
        records, table = work()
    except RunsFailed as failed:
        if not is_main_process():
            return 0  # torchrun would stop the first process before it had named the failures
        if failed.records:
            show(failed.records, None, args)
        if all(isinstance(error, BenchError) for _, error in failed.failures):
            raise
        print(f"czsl-bench: error: {failed}", file=sys.stderr)
        return 1
    if is_main_process():
        show(records, table, args)
    return 0


def show(records: Records, table: str | None, args: argparse.Namespace) -> None:
    from czsl_bench.reporting.leaderboard import render

    if args.json:
        print(json.dumps(records, indent=1))
    elif args.dry_run:
        print(_previews(records))
    else:
        print(table or render(records), end="")


def _previews(previews: Records) -> str:
    """List the runs, and then each experiment's settings once for all of its seeds."""
    rows = [{key: value for key, value in each.items() if key != "settings"} for each in previews]
    parts = [tabulate(rows, "keys", disable_numparse=True)]
    for each in previews:
        variant = f" ({each['variant']})" if each.get("variant") else ""
        lines = [f"Settings of {each['method']}{variant} on {each['dataset']}:"]
        for key, value in each["settings"].items():
            lines.append(f"  {key}={value if isinstance(value, str) else json.dumps(value)}")
        parts.append("\n".join(lines))
    return "\n\n".join(dict.fromkeys(parts))

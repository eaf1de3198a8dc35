"""czsl-bench leaderboard"""

import argparse

import czsl_bench
from czsl_bench.cli.calling import call


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "results",
        nargs="*",
        metavar="RESULTS",
        help="folders or files of records; default: a checkout's own, else results",
    )
    add(
        "--format",
        metavar="markdown|latex|csv|html",
        help="default: as the suffix of --output, else markdown",
    )
    add("--metric", default="standard", metavar="standard|exact", help="default: standard")
    add("--output", metavar="PATH", help="write this file instead of printing")
    add("--check", action="store_true", help="write nothing, and fail if a file is stale")
    add("--methods", metavar="NAME,…", help="show only these methods' runs")
    add("--datasets", metavar="NAME,…", help="show only these datasets, in this order")
    add("--code", metavar="HASH,…", help="show the runs of this code; default: the newest")
    add(
        "--quote",
        action="append",
        metavar="FILE.csv",
        help="figures from papers, to stand beside the measured ones; may be repeated",
    )
    add("--table", metavar="FILE.yaml", help="the rows, their names and order, caption and label")


def execute(args: argparse.Namespace) -> int:
    text = call(czsl_bench.leaderboard, args)
    if args.output is None and not args.check:
        print(text, end="")
    return 0

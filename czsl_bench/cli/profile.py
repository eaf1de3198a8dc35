"""czsl-bench profile"""

import argparse
import json

import czsl_bench
from czsl_bench.cli import finished
from czsl_bench.cli.calling import call
from czsl_bench.reporting.formats import write_tables
from czsl_bench.reporting.tables.cost import cost_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help=finished.EXPERIMENT_HELP)
    add("--batch-size", type=int, default=32, metavar="N", help="of the timing; default: 32")
    add("--output", metavar="FILE", help="write the table as .md, .tex, .csv or .html")
    add("--json", action="store_true", help="print a list of objects")
    add("--out", default="results", metavar="DIR", help=finished.OUT_HELP)
    finished.add_run_arguments(parser, "closed")


def execute(args: argparse.Namespace) -> int:
    runs, overrides = finished.paths_and_overrides(args.runs)
    costs = call(czsl_bench.profile, args, runs=runs, overrides=overrides)
    if args.json:
        print(json.dumps(costs, indent=1))
    else:
        print(write_tables([cost_table(costs)], "markdown"), end="")
    return 0

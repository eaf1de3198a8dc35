"""czsl-bench run"""

import argparse

import czsl_bench
from czsl_bench.cli.calling import call
from czsl_bench.cli.grid import add_grid_arguments, report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--methods", required=True, metavar="NAME,…", help="see `czsl-bench list methods`")
    add("--datasets", default="demo", metavar="NAME|FOLDER,…", help="default: demo")
    add("--backbone", metavar="NAME", help="default: the recipe's")
    add("--recipe", metavar="paper|short|general", help="default: the dataset's")
    add("--seeds", default="0", metavar="0,1,2", help="default: 0")
    add("--worlds", default="closed,open", metavar="closed,open", help="default: both")
    add_grid_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    return report(lambda: (call(czsl_bench.run, args), None), args)

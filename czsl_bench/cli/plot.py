"""czsl-bench plot"""

import argparse
import logging

from czsl_bench.analysis.plot import KINDS, plot
from czsl_bench.cli import finished
from czsl_bench.cli.calling import call


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("kind", choices=KINDS)
    add("runs", nargs="+", metavar="RUN", help=f"{finished.RUN_HELP}; for curve, any records")
    add("--output", required=True, metavar="FILE", help="ending in .png, .svg or .pdf")
    add("--attrs", metavar="NAME,…", help="for tsne; default: up to 8 with the most objects")
    add("--objs", metavar="NAME,…", help="for tsne; default: up to 8 with the most attributes")
    add("--seed", type=int, default=0, metavar="N", help="chooses the images; default: 0")
    finished.add_run_arguments(parser, "both for curve, else closed")


def execute(args: argparse.Namespace) -> int:
    runs, overrides = finished.paths_and_overrides(args.runs)
    path = call(plot, args, runs=runs, overrides=overrides)
    logging.getLogger("czsl_bench").info("Wrote %s.", path)
    return 0

"""czsl-bench plot"""

import argparse
import logging

from czsl_bench.analysis.plot import KINDS, plot
from czsl_bench.cli import finished
from czsl_bench.cli.calling import call

_RUNS_HELP = f"{finished.RUN_HELP}; for curve, any records; for accuracy and wins, as for compare"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("kind", choices=KINDS)
    add("runs", nargs="+", metavar="RUN", help=_RUNS_HELP)
    add("--output", required=True, metavar="FILE", help="ending in .png, .svg or .pdf")
    add("--attrs", metavar="NAME,…", help="the attributes that tsne or accuracy shows")
    add("--objs", metavar="NAME,…", help="the objects that tsne or accuracy shows")
    add("--seed", type=int, default=0, metavar="N", help="chooses the images; default: 0")
    add("--out", default="results", metavar="DIR", help=finished.OUT_HELP)
    finished.add_run_arguments(parser, "both for curve, else closed")


def execute(args: argparse.Namespace) -> int:
    runs, overrides = finished.paths_and_overrides(args.runs)
    path = call(plot, args, runs=runs, overrides=overrides)
    logging.getLogger("czsl_bench").info("Wrote %s.", path)
    return 0

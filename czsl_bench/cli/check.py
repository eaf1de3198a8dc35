"""czsl-bench check"""

import argparse
import sys
from contextlib import redirect_stdout


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("methods", metavar="METHOD,…", help="see `czsl-bench list methods`")
    add("overrides", nargs="*", metavar="key=value", help="settings, such as method.dropout=0.5")
    add("--backbone", metavar="NAME", help="default: tiny-clip and tiny-siglip")


def execute(args: argparse.Namespace) -> int:
    from czsl_bench.checks import check

    with redirect_stdout(sys.stderr):  # keeps what a plugin prints out of the report
        report = check(args.methods, backbone=args.backbone, overrides=args.overrides)
    print(report)
    return 0 if report else 1

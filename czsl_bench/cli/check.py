"""czsl-bench check"""

import argparse

import czsl_bench
from czsl_bench.cli.calling import call


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("methods", metavar="METHOD,…", help="see `czsl-bench list methods`")
    add("overrides", nargs="*", metavar="key=value", help="settings, such as method.dropout=0.5")
    add("--backbone", metavar="NAME", help="default: tiny-clip and tiny-siglip")


def execute(args: argparse.Namespace) -> int:
    report = call(czsl_bench.check, args)
    print(report)
    return 0 if report else 1

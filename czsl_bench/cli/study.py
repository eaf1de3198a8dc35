"""czsl-bench study"""

import argparse

import czsl_bench
from czsl_bench.cli.calling import call
from czsl_bench.cli.grid import FILE_FLAGS, Records, add_grid_arguments, report
from czsl_bench.studies.definition import shipped_studies


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME|FILE", help=f"a YAML file, or one of: {', '.join(shipped_studies())}")
    for name, shape in (FILE_FLAGS | {"backbone": "NAME,…"}).items():
        add(f"--{name}", metavar=shape, help="default: the study's")
    add(
        "--output",
        metavar="FILE",
        help="the table as .md or .tex, or a sweep as .png, .svg or .pdf",
    )
    add_grid_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    def work() -> tuple[Records, str]:
        result = call(czsl_bench.study, args)
        return result.records, result.table

    return report(work, args)

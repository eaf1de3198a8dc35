"""czsl-bench study"""

import argparse

from czsl_bench.cli.grid import FILE_FLAGS, Records, add_grid_arguments, grid_options, report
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
    from czsl_bench.studies.command import study

    def work() -> tuple[Records, str]:
        options = {name: getattr(args, name) for name in (*FILE_FLAGS, "output")}
        result = study(args.name, **options, **grid_options(args))
        return result.records, result.table

    return report(work, args)

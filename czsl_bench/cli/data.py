"""czsl-bench data download | import | check"""

import argparse
import json
import logging
from typing import Any

import czsl_bench
from czsl_bench.cli.calling import call

log = logging.getLogger("czsl_bench")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="download|import|check")

    def action(name: str, summary: str, function: str) -> argparse.ArgumentParser:
        command = actions.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        command.add_argument("--json", action="store_true", help="print an object, not a table")
        command.set_defaults(function=function)
        return command

    root = "holds the datasets; default: $CZSL_BENCH_DATA or data"
    add = action("download", "fetch, arrange and check a dataset", "download_dataset").add_argument
    add("name", metavar="NAME", help="mit-states, ut-zappos, cgqa, set-cards or glove")
    add("--data-root", metavar="DIR", help=root)
    many: dict[str, Any] = {"action": "append", "default": []}
    add("--from", dest="archives", metavar="ARCHIVE", help="fetched by hand; repeatable", **many)
    add(
        "--source",
        dest="sources",
        metavar="[PART=]URL",
        help="replaces the card's; repeatable",
        **many,
    )

    add = action("import", "make a dataset from your own photos", "import_dataset").add_argument
    add("source", metavar="TABLE|FOLDER", help="CSV, .xlsx or JSON labels, or `attr obj` folders")
    add("--out", required=True, metavar="DIR", help="the new dataset's folder")
    add("--seed", type=int, default=0, help="cuts the split if none is given; default: 0")
    add("--train-share", type=float, default=0.65, metavar="SHARE", help="of a cut; default: 0.65")
    for kind in ("attrs", "objs"):
        add(f"--unseen-{kind}", metavar="SHARE|NAME,…", help="left out of training, as 0.25")
    add("--columns", metavar="image=H,attribute=H,object=H", help="the table's own headers")
    add("--images", metavar="DIR", help="where the table's paths start; default: its folder")
    add("--allow-flaws", action="store_true", help="leave unusable photos out; keep leaked ones")

    add = action("check", "count a dataset, and look for flaws", "check_dataset").add_argument
    add("dataset", metavar="NAME|FOLDER")
    add("--data-root", metavar="DIR", help=root)
    add("--allow-flaws", action="store_true", help="only warn of flawed images")


def execute(args: argparse.Namespace) -> int:
    from czsl_bench.data.check import flawed
    from czsl_bench.data.statistics import as_table

    report = call(getattr(czsl_bench, args.function), args)
    if args.function == "import_dataset":
        log.info("The dataset is in %s; give that folder to `czsl-bench run --datasets`.", args.out)
    if args.json:
        print(json.dumps(report, indent=1))
    else:
        print(as_table(report) if "images" in report else report["folder"], flush=True)
    for warning in report.get("warnings", ()):
        log.warning("%s", warning)
    if report.get("errors"):
        raise flawed(report["errors"])
    return 0

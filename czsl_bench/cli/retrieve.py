"""czsl-bench retrieve"""

import argparse
import json

from tabulate import tabulate

import czsl_bench
from czsl_bench.cli import finished
from czsl_bench.cli.calling import call


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help=finished.RUN_HELP)
    add("pair", metavar="PAIR", help='an attribute and an object, as "green tomato"')
    add("images", nargs="*", metavar="IMAGE", help="photos, folders of them, or key=value settings")
    add("--split", metavar="train|val|test", help="default: test, unless photos are given")
    add("--top", type=int, default=10, metavar="K", help="default: 10")
    add("--json", action="store_true", help="print a list of objects")
    finished.add_run_arguments(parser, "closed, if it has the pair")


def execute(args: argparse.Namespace) -> int:
    images, overrides = finished.paths_and_overrides(args.images)
    found = call(czsl_bench.retrieve, args, images=images, overrides=overrides)
    if args.json:
        print(json.dumps(found, indent=1))
        return 0
    rows = []
    for rank, each in enumerate(found, start=1):
        rows.append({"rank": rank, "score": each["score"], "image": each["image"]})
        if "truth" in each:
            match = "yes" if each["match"] else "no"
            rows[-1] |= {"true pair": finished.pair_text(each["truth"]), "match": match}
    print(tabulate(rows, "keys", floatfmt=".3f"))
    return 0

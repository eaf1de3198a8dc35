"""czsl-bench retrieve"""

import argparse
import json
import sys
from contextlib import redirect_stdout

from czsl_bench.cli import finished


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
    from tabulate import tabulate

    from czsl_bench.analysis.predict import retrieve

    images, overrides = finished.paths_and_overrides(args.images)
    options = {"split": args.split, "top": args.top, "overrides": overrides}
    with redirect_stdout(sys.stderr):
        found = retrieve(args.run, args.pair, images, **options, **finished.run_options(args))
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

"""czsl-bench list"""

import argparse
import json

from tabulate import tabulate

from czsl_bench.registry import KINDS, list_available


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", choices=KINDS, help="default: all three")
    parser.add_argument("--json", action="store_true", help="print a list of objects")


def execute(args: argparse.Namespace) -> int:
    items = list_available(args.kind)
    if args.json:
        print(json.dumps(items, indent=1))
        return 0
    tables = []
    for kind in dict.fromkeys(item["kind"] for item in items):
        rows = [(i["name"], i["summary"], i["plugin"]) for i in items if i["kind"] == kind]
        tables.append(tabulate(rows, [kind, "summary", "plugin"], disable_numparse=True))
    print("\n\n".join(tables))
    return 0

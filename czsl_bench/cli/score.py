"""Evaluate a saved matrix of scores."""

import argparse
import json
from pathlib import Path

COLUMNS = ("S", "U", "H", "AUC", "attr_acc", "obj_acc")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.npz", help="the scores and their labels")
    parser.add_argument("--val", metavar="VAL.npz", help="chooses the open world's threshold")
    parser.add_argument(
        "--world",
        choices=("closed", "open"),
        help="which pairs compete (default: open if the file has feasibility, else closed)",
    )
    parser.add_argument(
        "--topk", type=int, metavar="K", help="count any of the K best pairs as right (default: 1)"
    )
    parser.add_argument("--json", action="store_true", help="print fractions as JSON")


def execute(args: argparse.Namespace) -> int:
    from czsl_bench.config import MAX_TOPK, require

    # This comes before the import of torch, which takes seconds.
    require((args.topk or 1) <= MAX_TOPK, "topk", args.topk, f"{MAX_TOPK} or less")

    from tabulate import tabulate

    from czsl_bench.evaluation import score_file

    metrics = score_file(args.file, args.world, args.topk, args.val).metrics
    if args.json:
        print(json.dumps(metrics, indent=2))
    else:
        rows = [
            [mode, *(100 * values[name] if name in values else None for name in COLUMNS)]
            for mode, values in metrics.items()
        ]
        print(tabulate(rows, headers=["%", *COLUMNS], floatfmt=".2f"))
    return 0

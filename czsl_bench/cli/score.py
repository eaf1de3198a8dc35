"""czsl-bench score"""

import argparse
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tabulate import tabulate

import czsl_bench
from czsl_bench.config import MAX_TOPK, require
from czsl_bench.errors import ConfigError

log = logging.getLogger("czsl_bench")

COLUMNS = ("S", "U", "H", "AUC", "attr_acc", "obj_acc")
_SCORING_FLAGS = {"file", "val", "world", "topk", "json", "execute"}  # the others ask for a record


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="TEST.npz", help="the scores and their labels")
    add("--val", metavar="VAL.npz", help="the validation split's, which choose the threshold")
    add(
        "--world",
        choices=("closed", "open"),
        help="which pairs compete (default: open if there is feasibility, else closed)",
    )
    add("--topk", type=int, metavar="K", help="count any of the K best pairs as right (default: 1)")
    add("--json", action="store_true", help="print fractions as JSON; with --name, the record")

    add = parser.add_argument_group("to write a record that tables can rank").add_argument
    add("--name", metavar="METHOD", help="the name of the row")
    add("--datasets", metavar="NAME|FOLDER", help="the dataset that was scored")
    add("--backbone", metavar="NAME", help="the model's backbone")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--out", metavar="DIR", help="default: results")
    add("--image-size", type=int, metavar="PX", help="default: the backbone's own")
    add(
        "--backbone-tuned",
        action=argparse.BooleanOptionalAction,
        help="whether any pretrained weight of the backbone was trained",
    )
    add("--feasibility", metavar="SOURCE", help="as eval.feasibility; default: the file's array")
    add("--data-root", metavar="DIR", help="holds the datasets; default: $CZSL_BENCH_DATA or data")
    add("--allow-flaws", action="store_true", default=None, help="as for run")


def execute(args: argparse.Namespace) -> int:
    # The flags are checked before torch is imported, which takes seconds.
    require((args.topk or 1) <= MAX_TOPK, "topk", args.topk, f"{MAX_TOPK} or less")
    given = {name: value for name, value in vars(args).items() if value is not None}
    if options := {name: given[name] for name in given.keys() - _SCORING_FLAGS}:
        _write_record(args, options)
        return 0

    metrics = czsl_bench.score(args.file, args.world, args.topk, args.val).metrics
    print(json.dumps(metrics, indent=2) if args.json else _table(metrics, "%"))
    return 0


def _write_record(args: argparse.Namespace, options: dict[str, Any]) -> None:
    if missing := [f"--{name}" for name in ("name", "datasets", "backbone") if name not in options]:
        raise ConfigError(
            f"A record needs --name, --datasets and --backbone. Add {' and '.join(missing)}."
        )

    options["dataset"] = options.pop("datasets")
    record = czsl_bench.record_scores(
        args.file, val=args.val, world=args.world, topk=args.topk, **options
    )
    log.info("The record is in %s; `czsl-bench leaderboard` ranks it.", record["run_dir"])
    if args.json:
        print(json.dumps(record, indent=1))
    else:
        tables = (_table(metrics, f"{world}, %") for world, metrics in record["worlds"].items())
        print("\n\n".join(tables))


def _table(metrics: Mapping[str, Mapping[str, float]], heading: str) -> str:
    rows = [
        [mode, *(100 * values[name] if name in values else None for name in COLUMNS)]
        for mode, values in metrics.items()
    ]
    return tabulate(rows, headers=[heading, *COLUMNS], floatfmt=".2f")

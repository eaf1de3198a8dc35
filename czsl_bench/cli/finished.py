"""The flags that the commands for finished runs share."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

RUN_HELP = "a run's folder, which `run --json` gives as run_dir"
EXPERIMENT_HELP = "a method's name, METHOD@HASH, or the folder of a run or of its seeds"
OUT_HELP = "the results folder in which names are looked up; default: results"


def add_run_arguments(parser: argparse.ArgumentParser, world_default: str) -> None:
    add = parser.add_argument
    add("--world", metavar="closed|open", help=f"default: {world_default}")
    add("--datasets", dest="dataset", metavar="NAME|FOLDER", help="the run's, if it has moved")
    add("--data-root", metavar="DIR", help="holds the run's dataset, if it has moved")


def paths_and_overrides(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Tell `device=cpu` from a path; a file of such a name counts as a path."""
    overrides = [w for w in words if re.match(r"[a-z_.]+=", w) and not Path(w).exists()]
    return [word for word in words if word not in overrides], overrides


def pair_text(pair: dict[str, Any]) -> str:
    return f"{pair['attr']} {pair['obj']} ({'seen' if pair['seen'] else 'unseen'})"

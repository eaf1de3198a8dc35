"""What a command costs when it has nothing to train, against importing torch."""

import compileall
import os
import subprocess
import sys
from argparse import Namespace
from pathlib import Path
from statistics import median

import data_check
from measuring import print_row

import czsl_bench
from czsl_bench.data.split_files import PAIR_LISTS

_ROUNDS = 3
_BRIEF = "train.epochs=1 train.max_steps=1 train.fraction=0.01 workers=0"


def start(options: Namespace) -> None:
    """A finished command and a dry run, on as many images as UT-Zappos has."""
    compileall.compile_dir(Path(czsl_bench.__file__).parent, quiet=1)  # as pip does
    root = options.folder / "data"
    lists = (options.data_root or root) / "splits" / "ut-zappos" / PAIR_LISTS
    data_check.build("ut-zappos", lists, root / "ut-zappos")
    methods = ",".join(options.methods or ["csp", "dcda_prg"])
    every = ",".join(each["name"] for each in czsl_bench.list_available("methods"))
    run = ["-m", "czsl_bench", "run", "--datasets", "ut-zappos", "--data-root", str(root)]
    run += ["--out", str(options.folder / "results"), "eval.feasibility=none", "--methods"]
    finished = [*run, methods, "--recipe", "general", "--backbone", "tiny-clip", *_BRIEF.split()]
    commands = {
        "import torch": ["-c", "import torch"],
        "a finished command": finished,
        "--dry-run of the paper recipes": [*run, methods, "--dry-run"],
        "--dry-run of every method at once": [*run, every, "--dry-run"],
    }
    _seconds([finished], options.folder)  # this trains, and checks the images
    rounds = [_seconds(list(commands.values()), options.folder) for _ in range(_ROUNDS)]
    print_row(f"{methods}; the median of {_ROUNDS} rounds", "seconds", "ratio")
    for i, name in enumerate(commands):
        ratios = [seconds[i] / seconds[0] for seconds in rounds]
        print_row(name, median(seconds[i] for seconds in rounds), median(ratios))


def _seconds(commands: list[list[str]], folder: Path) -> list[float]:
    """Return each Python process's CPU time. They run together, so any other load hits all."""
    log, seconds = folder / "start.log", []
    with log.open("w") as file:
        output = {"stdout": subprocess.DEVNULL, "stderr": file}
        started = [subprocess.Popen([sys.executable, *words], **output) for words in commands]
    for process in started:
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(log.read_text())
        seconds.append(usage.ru_utime + usage.ru_stime)
    return seconds

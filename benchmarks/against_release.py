"""This checkout against release b0d360e. Each runs in a process of its own, and they take turns."""

import json
import os
import statistics
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from measuring import print_row
from pair_lists import SIZES

RELEASE = "b0d360e"
HERE = Path(__file__).resolve().parents[1]

_WARM_UPS, _STEPS = 2, 5


def release_checkout(options: Namespace) -> Path:
    """Return `--baseline`, or else the release's files from this clone's history."""
    if options.baseline is None:
        options.baseline = options.folder / RELEASE
        git = ["git", "-c", "advice.detachedHead=false"]
        subprocess.run([*git, "clone", "-qn", "--shared", HERE, options.baseline], check=True)
        subprocess.run([*git, "checkout", "-q", RELEASE], cwd=options.baseline, check=True)
    if not (options.baseline / "benchmarks" / "workloads.py").is_file():
        raise FileNotFoundError(f"{options.baseline} is no checkout of czsl-bench.")
    return options.baseline.resolve()


@contextmanager
def _stepper(checkout: Path, dataset: str, options: Namespace) -> Iterator[Callable[[], float]]:
    """Yield a function that takes one step with a checkout's code, and returns its seconds."""
    request = json.dumps([dataset, SIZES[dataset], vars(options)], default=str)
    command = [sys.executable, "-P", HERE / "benchmarks" / "step_on_request.py", request]
    env = os.environ | {"PYTHONPATH": f"{checkout}{os.pathsep}{checkout / 'benchmarks'}"}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, text=True) as process:

        def step() -> float:
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield step


def dcda_step(options: Namespace) -> None:
    """DCDA's step from cached tokens, against b0d360e: medians of 5, on --datasets' pair lists."""
    release = release_checkout(options)
    print_row("", f"{RELEASE}, s", "now, s", "speed-up")
    for dataset in options.datasets:
        with _stepper(release, dataset, options) as old, _stepper(HERE, dataset, options) as new:
            times = [(old(), new()) for _ in range(_WARM_UPS + _STEPS)][_WARM_UPS:]
        before, now = map(statistics.median, zip(*times, strict=True))
        print_row(dataset, before, now, before / now)

"""Writes `results/`. Run it in a copy of this folder, with commit b0d360e installed.

The files stand for what users made with that release, so they are never made again. The dataset
is a copy of `../format1/mine`.
"""

from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from tilted import Tilted

import czsl_bench
from czsl_bench.training.step import Optimiser

SETTINGS = ["precision=float32", "train.epochs=2", "train.batch_size=9", "checkpoint_seconds=0"]


def run(methods, *overrides, seed=0):
    settings = [*SETTINGS, *overrides]
    return czsl_bench.run(methods, "mine", backbone="tiny-clip", seeds=seed, overrides=settings)


def interrupt(method):
    step = Optimiser.queue_step

    def counted(self, batches):
        if self.steps == 4:
            raise KeyboardInterrupt
        return step(self, batches)

    with patch.object(Optimiser, "queue_step", counted), suppress(KeyboardInterrupt):
        run(method, seed=1)


csp, *_ = run(["csp", "compcos", Tilted])
run("csp", "train.lr=0.05", f"train.init_from={csp['run_dir']}")
interrupt("csp")
interrupt(Tilted)
for large in Path("results").glob("*/*/compcos/*/last-state*"):
    large.unlink()
for sources in Path("results").rglob("sources.json"):  # as if copied from another machine
    sources.write_text(sources.read_text().replace(str(Path.cwd()), "/elsewhere"))

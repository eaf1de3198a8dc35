"""Writes this folder's stored data. Run it here, with commit 987890a installed.

The files stand for what users made with that release, so they are never made again.
"""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import torch

import czsl_bench
from czsl_bench.data.toy import write_toy_dataset
from czsl_bench.training.step import Optimiser

SETTINGS = ["precision=float32", "train.epochs=2", "train.batch_size=9", "checkpoint_seconds=0"]


def run(methods, seed=0, out="results", **options):
    return czsl_bench.run(
        methods, "mine", backbone="tiny-clip", seeds=seed, out=out, overrides=SETTINGS, **options
    )


def import_photos(scratch):
    toy = write_toy_dataset(scratch / "toy")
    records = torch.load(toy / "metadata_compositional-split-natural.t7")
    rows = [f"images/{r['image']},{r['attr']},{r['obj']},{r['set']}\n" for r in records]
    (toy / "labels.csv").write_text("image,attribute,object,split\n" + "".join(rows))
    czsl_bench.import_dataset(toy / "labels.csv", "mine")


def interrupt_a_run():
    step, steps_left = Optimiser.step, iter(range(4, -1, -1))

    def counted(self, batches):
        if not next(steps_left):
            raise KeyboardInterrupt
        return step(self, batches)

    with patch.object(Optimiser, "step", counted), suppress(KeyboardInterrupt):
        run("csp", seed=1)


with tempfile.TemporaryDirectory() as scratch:
    import_photos(Path(scratch))
    _, csp = run("clip,csp")
    interrupt_a_run()
    (uninterrupted,) = run("csp", seed=1, out=scratch)
    methods = [item["name"] for item in czsl_bench.list_available("methods")]
    expected = {
        "run_folders": {p["method"]: Path(p["run_dir"]).name for p in run(methods, dry_run=True)},
        "predictions": czsl_bench.predict(csp["run_dir"], split="test")[:5],
        "table": czsl_bench.leaderboard("results"),
    }
    shutil.copy(Path(uninterrupted["run_dir"]) / "checkpoint.safetensors", "resumed.safetensors")
Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
for sources in Path("results").rglob("sources.json"):  # as if copied from another machine
    sources.write_text(sources.read_text().replace(str(Path.cwd()), "/elsewhere"))

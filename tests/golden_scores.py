"""Each built-in method's scores after two epochs on the toy dataset, and their stored copies.

    python tests/golden_scores.py METHOD...

stores the scores of a new method, or of one whose `version` was raised.
"""

import json
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

import czsl_bench
from czsl_bench.api import Method
from czsl_bench.data.toy import write_toy_dataset

FOLDER = Path(__file__).parent / "methods" / "golden"
TOLERANCE = 2e-4  # as a share of the scores' range

SETTINGS = {
    "precision": "float32",
    "device": "cpu",
    "workers": 0,
    "memory_gb": 8,
    "train.epochs": 2,
    "train.validate_every": 2,  # the last epoch is kept, whatever its AUC
    "train.batch_size": 14,
    "train.lr": 1e-3,
    "train.weight_decay": 1e-4,
    "train.eps": 1e-4,  # Adam would make a whole step of a gradient that is only rounding
    "eval.feasibility": "backbone",  # GIPCOL's graph reads it
    "eval.threshold": -2,  # no pair is masked
}


def measure(name, toy_folder, out, settings, changes=()):
    """Run a method. Return its version, its `method.*` settings and its scores in each world."""
    overrides = SETTINGS | dict(changes)
    overrides |= {f"method.{key}": value for key, value in settings.items()}
    photos = sorted((toy_folder / "images").glob("test_*"))[::8]  # three pairs
    # The inference weights stay the method's own, since a search would depend on the evaluator.
    no_grid = property(lambda self: {}, lambda self, grid: None)
    with patch.object(Method, "inference_grid", no_grid):
        (record,) = czsl_bench.run(
            name, toy_folder, backbone="tiny-clip", out=out, overrides=overrides
        )
        scores = {world: _raw_scores(record, world, photos) for world in ("closed", "open")}
    settings = record["config"]["method"]
    return {"version": record["method_version"], "settings": settings, "scores": scores}


def _raw_scores(record, world, photos):
    """Return a row for each photo, with the pairs in alphabetical order and without the bias."""
    bias, rows = record["selection"][world]["bias"]["exact"], []
    for photo in czsl_bench.predict(record["run_dir"], photos, top=100, world=world):
        pairs = sorted(photo["top"], key=lambda pair: (pair["attr"], pair["obj"]))
        rows.append([round(pair["score"] - (0 if pair["seen"] else bias), 7) for pair in pairs])
    return rows


def movement(stored, measured):
    """Return the largest change of a score, as a share of the range of its world's scores."""
    return max(
        np.abs(np.subtract(measured["scores"][world], scores)).max() / np.ptp(scores)
        for world, scores in stored["scores"].items()
    )


def read(name):
    path = FOLDER / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def remake(name, toy_folder, out):
    """Store a method's scores, unless they moved while its version stood."""
    stored = read(name)
    # The stored settings hold, because a new recipe makes a new run and needs no new version.
    measured = measure(name, toy_folder, out, stored["settings"] if stored else {})
    if stored and measured["version"] <= stored["version"]:
        if not movement(stored, measured) <= TOLERANCE:
            sys.exit(f"The scores of {name} moved. Raise its `version` above {stored['version']}.")
        return
    text = json.dumps(measured, indent=1)
    text = re.sub(r"\[[^][]*\]", lambda row: json.dumps(json.loads(row[0])), text)  # a line a row
    (FOLDER / f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        toy = write_toy_dataset(Path(scratch, "toy"))
        for method in sys.argv[1:] or sys.exit(__doc__):
            remake(method, toy, Path(scratch, "results"))

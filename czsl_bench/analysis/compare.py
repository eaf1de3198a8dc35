"""Says whether two runs differ by more than the test images' noise, and where."""

from pathlib import Path
from typing import Any

import numpy as np

from czsl_bench.analysis.finished import FinishedRun, Places, require_same_images
from czsl_bench.config import require
from czsl_bench.errors import ConfigError
from czsl_bench.evaluation.uncertainty import LEVEL, auc_intervals
from czsl_bench.registry import Registry
from czsl_bench.reporting.entries import ranking_of


def compare(
    first: str | Path,
    second: str | Path | None = None,
    *,
    world: str | None = None,
    top: int = 5,
    dataset: str | Path | None = None,
    data_root: str | Path | None = None,
    registry: Registry | None = None,
) -> dict[str, Any]:
    """Return each run's `exact` test AUC with its interval, by world; figures are fractions.

    With two runs a world also has the paired `difference`, first minus second, and the `top`
    `attributes`, `objects` and `pairs` in which one run gets the most images more right.
    """
    require(top >= 0, "top", top, "0 or more")
    places = Places(dataset, data_root, registry)
    runs = [FinishedRun.open(run, places) for run in (first, second) if run is not None]
    require_same_images(runs[0], runs[-1])
    if runs[0].record["topk"] != runs[-1].record["topk"]:
        raise ConfigError("The runs differ in eval.topk, so in what is right. Give two that agree.")
    shared = [each for each in runs[0].record["worlds"] if each in runs[-1].record["worlds"]]
    worlds = shared if shared and not world else [runs[-1].world(runs[0].world(world))]
    about = ("method", "dataset", "backbone", "seed", "config_hash")
    return {
        "runs": [{**{k: r.record[k] for k in about}, "run_dir": str(r.folder)} for r in runs],
        "level": LEVEL,
        "worlds": {world: _world(runs, world, top) for world in worlds},
    }


def _world(runs: list[FinishedRun], world: str, top: int) -> dict[str, Any]:
    images = [run.per_image(world) for run in runs]
    seen, labels = images[0]["seen"], images[0]["labels"]
    intervals, difference = auc_intervals([each["breakpoints"] for each in images], seen)
    result: dict[str, Any] = {
        "images": {"seen": int(seen.sum()), "unseen": int((~seen).sum())},
        "auc": [interval._asdict() for interval in intervals],
    }
    if len(runs) == 1:
        return result
    right = [
        np.where(seen, each["breakpoints"] > run.bias(world), each["breakpoints"] < run.bias(world))
        for run, each in zip(runs, images, strict=True)
    ]
    attrs, objs = images[0]["attrs"][labels[:, 0]], images[0]["objs"][labels[:, 1]]
    pairs = np.char.add(np.char.add(attrs, " "), objs)
    seen_pairs = set(pairs[seen].tolist())
    return result | {
        "difference": difference._asdict(),
        "distinct": not difference.low <= 0 <= difference.high,
        "unlike": _unlike(runs, world),
        "attributes": _gaps(attrs, right, top),
        "objects": _gaps(objs, right, top),
        "pairs": [{**gap, "seen": gap["name"] in seen_pairs} for gap in _gaps(pairs, right, top)],
    }


def _unlike(runs: list[FinishedRun], world: str) -> list[str]:
    """Name what would keep the runs out of one ranking."""
    rankings = [ranking_of(run.record, world) for run in runs]
    first, second = ([*each.setting.phrases(), each.feasibility] for each in rankings)
    return [f"{a} against {b}" for a, b in zip(first, second, strict=True) if a != b]


def _gaps(names: np.ndarray, right: list[np.ndarray], top: int) -> list[dict[str, Any]]:
    """Rank by images and not by accuracy, which would put groups of one image first."""
    groups, members, sizes = np.unique(names, return_inverse=True, return_counts=True)
    first, second = (np.bincount(members, weights=each) for each in right)
    return [
        {
            "name": str(groups[i]),
            "images": int(sizes[i]),
            "accuracy": [float(first[i] / sizes[i]), float(second[i] / sizes[i])],
            "lead": int(first[i] - second[i]),
        }
        for i in np.argsort(-abs(first - second), kind="stable")[:top]
        if first[i] != second[i]
    ]

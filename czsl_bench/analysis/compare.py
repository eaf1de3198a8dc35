"""Says whether two runs, or two methods over their seeds, differ by more than noise, and where."""

import logging
import os
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from czsl_bench.analysis.finished import FinishedRun, Places
from czsl_bench.analysis.mistakes import Mistakes
from czsl_bench.analysis.seeds import (
    aligned_images,
    open_seeds,
    require_alike,
    require_same_dataset,
)
from czsl_bench.config import require
from czsl_bench.errors import ConfigError
from czsl_bench.evaluation.uncertainty import LEVEL, auc_intervals
from czsl_bench.registry import Registry
from czsl_bench.reporting.ranking import ranking_of

log = logging.getLogger("czsl_bench")

Seeds = Sequence[FinishedRun]  # of one experiment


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
    """Return the `exact` test AUC of a run or a folder of seeds, with its interval, by world.

    A world also has the `top` `errors` by attribute and object. With `second` it has the paired
    `difference`, first minus second, and the `top` `attributes`, `objects` and `pairs` in which
    one gets the most images more right. Figures are fractions.
    """
    require(top >= 0, "top", top, "0 or more")
    places = Places(dataset, data_root, registry)
    experiments = [open_seeds(given, places) for given in (first, second) if given is not None]
    runs = [run for seeds in experiments for run in seeds]
    for run in runs:
        require_same_dataset(runs[0], run)
    if runs[0].record.topk != runs[-1].record.topk:
        raise ConfigError(
            "The runs differ in eval.topk, so they count different images as right. "
            "Give two that agree."
        )
    return {
        "runs": [_describe(seeds) for seeds in experiments],
        "level": LEVEL,
        "worlds": {each: _compare_world(experiments, each, top) for each in _worlds(runs, world)},
    }


def _worlds(runs: Sequence[FinishedRun], wanted: str | None) -> list[str]:
    """Return `wanted`, or else each world that all the runs have."""
    shared: list[str] = [
        world for world in runs[0].record.worlds if all(world in run.record.worlds for run in runs)
    ]
    worlds = shared if shared and not wanted else [runs[0].world(wanted)]
    if len(worlds) > 1 and (stale := [run for run in runs if run.has_stale_open_world]):
        log.warning(
            "The open world is left out: in %s masked pairs could still win. "
            "Repeat the command that made it, which trains nothing.",
            stale[0].folder,
        )
        worlds = ["closed"]
    for run, world in product(runs, worlds):
        run.world(world)  # raises if the run lacks it
    return worlds


def _describe(seeds: Seeds) -> dict[str, Any]:
    record = seeds[0].record
    return {
        **{key: getattr(record, key) for key in ("method", "dataset", "backbone", "config_hash")},
        "external": record.external,
        "seed": record.seed if len(seeds) == 1 else None,
        "seeds": [run.record.seed for run in seeds],
        "run_dir": os.path.commonpath([run.folder for run in seeds]),
    }


def _compare_world(experiments: Sequence[Seeds], world: str, top: int) -> dict[str, Any]:
    for seeds in experiments:
        require_alike(seeds, world)
    images = [aligned_images(seeds, experiments[0][0], world) for seeds in experiments]
    seen = images[0][0]["seen"]
    breakpoints = [np.stack([each["breakpoints"] for each in own]) for own in images]
    intervals, difference = auc_intervals(breakpoints, seen)
    # An external record that was made without validation scores has no bias to count errors at.
    mistakes = [
        Mistakes(own, [run.bias(world) for run in seeds])
        if all(getattr(run.record.selection, world) for run in seeds)
        else None
        for seeds, own in zip(experiments, images, strict=True)
    ]
    result: dict[str, Any] = {
        "images": {"seen": int(seen.sum()), "unseen": int((~seen).sum())},
        "auc": [interval._asdict() for interval in intervals],
        "errors": [each.worst(top) if each else None for each in mistakes],
    }
    if len(experiments) == 1:
        return result
    first, second = mistakes
    gaps: dict[str, list[dict[str, Any]]] = {"attributes": [], "objects": [], "pairs": []}
    if first and second:
        gaps = first.gaps(second, top)
    return result | {
        "difference": difference._asdict(),
        "distinct": not difference.low <= 0 <= difference.high,
        "unlike": _unlike(experiments[0], experiments[1], world),
        **gaps,
    }


def _unlike(first: Seeds, second: Seeds, world: str) -> list[str]:
    both = zip(_conditions(first, world), _conditions(second, world), strict=True)
    return [f"{a} against {b}" for a, b in both if a and b and a != b]


def _conditions(seeds: Seeds, world: str) -> list[str | None]:
    """Describe what two experiments must agree on to be ranked together; None where unknown."""
    records = [run.record for run in seeds]
    first = records[0]
    ranking = ranking_of(first, world)
    backbone, _, _ = ranking.conditions.phrases()
    tuned = {True: "a tuned backbone", False: "a frozen backbone", None: None}
    return [
        backbone,
        f"weights {first.backbone_hash}" if first.backbone_hash else None,
        f"{first.image_size} px",
        f"protocol {first.protocol}",
        f"train.fraction={first.config.train.fraction:g}",
        "transductive" if any(record.transductive for record in records) else "not transductive",
        f"eval.order={first.config.eval.order}",
        tuned[first.backbone_tuned],
        ranking.feasibility,
    ]

"""Says whether two runs, or two methods over their seeds, differ by more than noise, and where."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from czsl_bench.analysis.accuracy import accuracy_table
from czsl_bench.analysis.experiments import Seeds
from czsl_bench.analysis.finished import FinishedRun, Places
from czsl_bench.analysis.mistakes import Mistakes
from czsl_bench.analysis.seeds import open_comparable, per_image_results
from czsl_bench.config import require
from czsl_bench.evaluation.uncertainty import LEVEL, auc_intervals
from czsl_bench.registry import Registry
from czsl_bench.reporting.formats import FORMATS, format_of, write_tables
from czsl_bench.reporting.ranking import ranking_of
from czsl_bench.runtime.files import output_path, write_text

log = logging.getLogger("czsl_bench")


def compare(
    first: str | Path,
    second: str | Path | None = None,
    *,
    world: str | None = None,
    top: int = 5,
    output: str | Path | None = None,
    out: str | Path = "results",
    dataset: str | Path | None = None,
    data_root: str | Path | None = None,
    registry: Registry | None = None,
) -> dict[str, Any]:
    """Return the `exact` test AUC of an experiment, with its interval, by world.

    An experiment is a folder, a method's name in the results folder `out`, or METHOD@HASH.
    A world also has the `accuracy` and the `top` `errors` by attribute and object. With `second`
    it has the paired `difference`, first minus second, and the `top` `attributes`, `objects` and
    `pairs` in which one gets the most images more right. Figures are fractions.
    `output` is a file for the table of accuracies, in the format of its suffix.
    """
    require(top >= 0, "top", top, "0 or more")
    path = None if output is None else output_path(output, FORMATS.values())
    given = [each for each in (first, second) if each is not None]
    experiments = open_comparable(given, Places(dataset, data_root, registry, out))
    worlds = _worlds([run for seeds in experiments for run in seeds], world)
    results = {each: _compare_world(experiments, each, top) for each in worlds}
    if path:
        write_text(path, write_tables([accuracy_table(experiments, min(worlds))], format_of(path)))
    return {"runs": [_describe(seeds) for seeds in experiments], "level": LEVEL, "worlds": results}


def _worlds(runs: Sequence[FinishedRun], wanted: str | None) -> list[str]:
    """Return `wanted`, or else each world that all the runs have."""
    shared: list[str] = [
        world for world in runs[0].record.worlds if all(world in run.record.worlds for run in runs)
    ]
    worlds = shared if shared and not wanted else [runs[0].world(wanted)]
    stale = [run for run in runs if run.record.has_stale_open_world]
    if stale and len(worlds) > 1:
        log.warning("Only the closed world is compared. %s", stale[0].stale_open_world_message)
        return ["closed"]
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
    images = per_image_results(experiments, world)
    seen = images[0][0]["seen"]
    breakpoints = [np.stack([each["breakpoints"] for each in own]) for own in images]
    intervals, difference = auc_intervals(breakpoints, seen)
    mistakes = [Mistakes.of(*each, world) for each in zip(experiments, images, strict=True)]
    result: dict[str, Any] = {
        "images": {"seen": int(seen.sum()), "unseen": int((~seen).sum())},
        "auc": [interval._asdict() for interval in intervals],
        "accuracy": [each.accuracy() if each else None for each in mistakes],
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
        f"train.shots={first.config.train.shots}",
        "transductive" if any(record.transductive for record in records) else "not transductive",
        f"eval.order={first.config.eval.order}",
        tuned[first.backbone_tuned],
        ranking.feasibility,
    ]

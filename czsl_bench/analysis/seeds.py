"""Checks that runs can be compared, and reads their per-image results in one order."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from czsl_bench.analysis.experiments import Seeds, open_seeds
from czsl_bench.analysis.finished import FinishedRun, Places, require_same_images
from czsl_bench.errors import ConfigError
from czsl_bench.reporting.ranking import ranking_of

PerImage = dict[str, np.ndarray]  # the arrays of a run's images-WORLD.npz

_ROW_ARRAYS = ("breakpoints", "seen", "labels", "predicted", "image_hashes")


def open_comparable(given: Sequence[str | Path], places: Places) -> list[Seeds]:
    """Open experiments that were tested on the same images, at the same top-k."""
    experiments = [open_seeds(each, places) for each in given]
    runs = [run for seeds in experiments for run in seeds]
    for run in runs:
        _require_same_dataset(runs[0], run)
    if len({run.record.topk for run in runs}) > 1:
        raise ConfigError(
            "The runs differ in eval.topk, so they count different images as right. "
            "Give runs that agree."
        )
    return experiments


def per_image_results(experiments: Sequence[Seeds], world: str) -> list[list[PerImage]]:
    """Return the results of each seed of each experiment, in the first one's order of images."""
    for seeds in experiments:
        for run in seeds:
            run.world(world)  # raises if the run lacks it
        _require_alike(seeds, world)
    return [_aligned_images(seeds, experiments[0][0], world) for seeds in experiments]


def _require_alike(seeds: Sequence[FinishedRun], world: str) -> None:
    """Refuse seeds that share a hash, but would not share a row of a table."""
    facts: dict[str, list[Any]] = {
        "feasibility": [ranking_of(run.record, world).feasibility for run in seeds],
        "backbone_tuned": [run.record.backbone_tuned for run in seeds],
    }
    for name, values in facts.items():
        if len(set(values) - {None}) > 1:
            raise ConfigError(
                f"The seeds in {seeds[0].folder.parent} differ in {name}, so they can't be "
                "averaged. Name one run, or copy the seeds that agree to a new folder."
            )


def _require_same_dataset(reference: FinishedRun, run: FinishedRun) -> None:
    """Refuse runs whose datasets differ in more than the order of their records."""
    first, second = reference.record, run.record
    if first.split_hash == second.split_hash and first.content_hash != second.content_hash:
        if not first.images_hash or not second.images_hash:
            raise _cannot_align(reference, run)
        if first.images_hash == second.images_hash:
            return
    require_same_images(reference, run)


def _aligned_images(
    runs: Sequence[FinishedRun], reference: FinishedRun, world: str
) -> list[PerImage]:
    """Return each run's per-image results, with the images in the order of `reference`."""
    wanted, aligned = reference.per_image(world), []
    for run in runs:
        images = run.per_image(world)
        if run.record.content_hash != reference.record.content_hash:
            if "image_hashes" not in images or "image_hashes" not in wanted:
                raise _cannot_align(reference, run)
            rows = _sorted_rows(images)[np.argsort(_sorted_rows(wanted))]
            images |= {name: images[name][rows] for name in _ROW_ARRAYS if name in images}
            if not all(np.array_equal(images[k], wanted[k]) for k in ("image_hashes", "labels")):
                raise _cannot_align(reference, run)
        aligned.append(images)
    return aligned


def _sorted_rows(images: PerImage) -> np.ndarray:
    attr_idx, obj_idx = images["labels"].T
    return np.lexsort((obj_idx, attr_idx, images["image_hashes"]))


def _cannot_align(first: FinishedRun, second: FinishedRun) -> ConfigError:
    return ConfigError(
        f"The test images of {first.folder} and {second.folder} differ, or are in another order "
        "and can't be matched from what the runs saved. Repeat both runs on one dataset folder."
    )

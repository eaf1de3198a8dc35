"""Opens the seeds of one experiment, and reads their per-image results in one order."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from czsl_bench.analysis.finished import FinishedRun, Places
from czsl_bench.errors import ConfigError
from czsl_bench.records import read_record
from czsl_bench.reporting.ranking import ranking_of
from czsl_bench.runs.folder import find_records

PerImage = dict[str, np.ndarray]  # the arrays of a run's images-WORLD.npz

_ROW_ARRAYS = ("breakpoints", "seen", "labels", "predicted", "image_hashes")
_EXPERIMENT_FIELDS = {"method", "dataset", "backbone", "config_hash", "protocol", "method_version"}


def open_seeds(given: str | Path, places: Places) -> list[FinishedRun]:
    """Open one run, or all the finished seeds under a folder that holds one experiment."""
    files = find_records(given)
    runs = sorted((_open(file, places) for file in files), key=lambda run: run.record.seed)
    first = _experiment(runs[0])
    for run in runs[1:]:
        if differing := [key for key, value in _experiment(run).items() if value != first[key]]:
            raise ConfigError(
                f"{given} holds several experiments: {runs[0].folder} and {run.folder} differ in "
                f"{differing[0]}. Name one run, or copy one experiment's seeds to a new folder."
            )
    seed, count = Counter(run.record.seed for run in runs).most_common(1)[0]
    if count > 1:
        raise ConfigError(f"{given} holds seed {seed} {count} times. Move the copies out of it.")
    return runs


def require_alike(seeds: Sequence[FinishedRun], world: str) -> None:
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


def _open(file: Path, places: Places) -> FinishedRun:
    record = read_record(file)
    if record.external:  # it may lack validation's choices, which a run must have
        return FinishedRun(file.parent, record, places)
    return FinishedRun.open(file, places)


def _experiment(run: FinishedRun) -> dict[str, object]:
    return run.record.model_dump(include=_EXPERIMENT_FIELDS) | {"code": run.record.code}


def require_same_dataset(reference: FinishedRun, run: FinishedRun) -> None:
    """Refuse runs whose datasets differ in more than the order of their records."""
    first, second = reference.record, run.record
    if first.split_hash == second.split_hash:
        if first.content_hash == second.content_hash:
            return
        if not first.images_hash or not second.images_hash:
            raise _cannot_align(reference, run)
        if first.images_hash == second.images_hash:
            return
    raise ConfigError(
        f"{reference.folder} and {run.folder} were tested on different splits or images. "
        "Give runs of one dataset."
    )


def aligned_images(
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

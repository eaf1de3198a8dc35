"""Chooses the test images that one experiment gets right and another wrong. It needs no model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from czsl_bench.analysis.experiments import Seeds, labels
from czsl_bench.analysis.finished import FinishedRun
from czsl_bench.analysis.mistakes import Mistakes, mistakes_of
from czsl_bench.analysis.model import choose_images
from czsl_bench.analysis.samples import alternate_pairs
from czsl_bench.data.photos import open_image
from czsl_bench.errors import ConfigError, DataError
from czsl_bench.reporting.plots.gallery import Answer, GalleryRow

_SHOWN = 5  # in each row


def win_rows(experiments: Sequence[Seeds], world: str, seed: int) -> list[GalleryRow]:
    """Return a row for each of two experiments, of images that all its seeds alone get right."""
    names, mistakes = labels(experiments), mistakes_of(experiments, world)
    reference = experiments[0][0]
    paths = _paths(reference, world)
    rows = []
    for winner, loser in ((0, 1), (1, 0)):
        won = mistakes[winner].right.all(axis=0) & ~mistakes[loser].right.any(axis=0)
        shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(won))
        truths = mistakes[0].labels
        drawn = [{"row": row, "truth": reference.named(truths[row])} for row in shuffled]
        cases = alternate_pairs(drawn)[:_SHOWN]
        for case in cases:
            row = case["row"]
            case["answers"] = [
                Answer(name, reference.named(_top_pair(own, name, row)), own.right[0, row])
                for name, own in zip(names, mistakes, strict=True)
            ]
        title = (
            f"{names[winner]} is right and {names[loser]} wrong: {won.sum():,} of {len(paths):,} "
            f"test images of {reference.record.dataset}, {world} world"
        )
        rows.append(GalleryRow(title, [open_image(paths[case["row"]]) for case in cases], cases))
    if not any(row.cases for row in rows):
        raise ConfigError(
            f"No test image is right for every seed of one of {names[0]} and {names[1]}, and wrong "
            "for every seed of the other. Name other runs, or the folders of single seeds."
        )
    return rows


def _paths(run: FinishedRun, world: str) -> Sequence[Path]:
    """Return the test images in the run's order, even if the dataset has another by now."""
    test = choose_images(run, (), "test")
    if run.dataset.content_hash == run.record.content_hash:
        return test.paths
    by_hash = dict(zip((own[:16] for own in test.content_hashes), test.paths, strict=True))
    return [by_hash[own] for own in run.per_image(world)["image_hashes"].astype(str)]


def _top_pair(mistakes: Mistakes, name: str, row: int) -> np.ndarray:
    if mistakes.predicted is None:
        raise DataError(f"{name} did not save its predictions. Repeat its run with --force.")
    return mistakes.predicted[0, row]

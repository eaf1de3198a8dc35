"""Chooses test images for the figures that need a model, and runs the model on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from czsl_bench.analysis.accuracy import look_up
from czsl_bench.analysis.finished import FinishedRun, require_same_images
from czsl_bench.analysis.model import TrainedModel, choose_images, in_order
from czsl_bench.analysis.predict import predictions_of
from czsl_bench.config import Overrides
from czsl_bench.data.layout import Dataset
from czsl_bench.data.photos import open_image
from czsl_bench.errors import ConfigError
from czsl_bench.reporting.plots.gallery import GalleryRow
from czsl_bench.reporting.plots.style import COLOURS
from czsl_bench.reporting.plots.tsne import FeatureMap

_IMAGES_EACH = 25  # of seen pairs and of unseen ones, for each primitive shown
_SUCCESSES, _FAILURES = 3, 2
_SIDES = ("attribute", "object")


def gallery_rows(
    runs: Sequence[FinishedRun], world: str | None, seed: int, overrides: Overrides
) -> list[GalleryRow]:
    """Choose each run's successes and failures at random, from unseen and seen pairs in turn."""
    rows = []
    for run, own in [(run, run.world(world)) for run in runs]:
        test = choose_images(run, (), "test")
        found = predictions_of(TrainedModel(run, own, overrides), test, top=3)
        order = np.random.default_rng(seed).permutation(len(found))
        shuffled = [found[i] for i in order]
        right = [each for each in shuffled if each["correct"]]
        wrong = [each for each in shuffled if not each["correct"]]
        title = (
            f"{run.label}, on {run.record.dataset}, {own} world: "
            f"{len(right)} of {len(found)} test images are right at top-{run.record.topk}"
        )
        cases = alternate_pairs(right)[:_SUCCESSES] + alternate_pairs(wrong)[:_FAILURES]
        photos = [open_image(test.paths[test.images.index(case["image"])]) for case in cases]
        rows.append(GalleryRow(title, photos, cases))
    return rows


def alternate_pairs(predictions: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Sort so that unseen and seen pairs alternate, and a pair repeats only after all others."""
    repeats: dict[tuple[str, str], int] = {}
    num_distinct, sort_keys = {False: 0, True: 0}, []  # the counts are of unseen and seen pairs
    for truth in (each["truth"] for each in predictions):
        pair = truth["attr"], truth["obj"]
        repeats[pair] = repeats.get(pair, 0) + 1
        num_distinct[truth["seen"]] += repeats[pair] == 1
        sort_keys.append((repeats[pair], num_distinct[truth["seen"]], truth["seen"]))
    return [predictions[i] for i in sorted(range(len(sort_keys)), key=sort_keys.__getitem__)]


def primitive_maps(
    runs: Sequence[FinishedRun],
    world: str | None,
    wanted: Sequence[Sequence[str] | None],
    seed: int,
    overrides: Overrides,
) -> list[list[FeatureMap]]:
    """Return each run's attribute and object features, of the same test images."""
    for run in runs:
        require_same_images(runs[0], run)
    worlds = [run.world(world) for run in runs]
    dataset, test = runs[0].dataset, choose_images(runs[0], (), "test")
    labels, seen = test.labels.numpy(), runs[0].seen_grid[test.labels.unbind(dim=1)].numpy()
    rng, shown = np.random.default_rng(seed), []
    for side, names in enumerate(wanted):
        groups = (
            np.flatnonzero((labels[:, side] == primitive) & (seen == kind))
            for primitive in _primitives(dataset, side, seen, names)
            for kind in (True, False)
        )
        shown.append(np.concatenate([rng.permutation(group)[:_IMAGES_EACH] for group in groups]))
    needed = np.unique(np.concatenate(shown))
    sample = test.select(needed.tolist())
    # Only a whole split is cached, so it is quicker to encode than a sample of most of it.
    whole = 2 * len(needed) > len(test)

    maps = []
    for run, own in zip(runs, worlds, strict=True):
        model = TrainedModel(run, own, overrides)
        inputs = model.inputs(choose_images(run, (), "test") if whole else sample)
        batches = ((rows, _features(model, encoded)) for rows, encoded in model.encodings(inputs))
        *parts, apart = in_order(batches)
        features = [F.normalize(part.float(), dim=-1).numpy() for part in parts]
        maps.append(
            [
                FeatureMap(
                    f"{run.label}: {kind if apart else 'image'} features, by {kind}",
                    features[side][rows if whole else np.searchsorted(needed, rows)],
                    [(dataset.attrs, dataset.objs)[side][i] for i in labels[rows, side]],
                    seen[rows],
                )
                for side, (kind, rows) in enumerate(zip(_SIDES, shown, strict=True))
            ]
        )
    return maps


@torch.no_grad()
def _features(model: TrainedModel, encoded: Any) -> tuple[Tensor, Tensor, bool]:
    """Return attribute and object features, and whether the method keeps them apart."""
    if (features := model.method.primitive_features(encoded)) is not None:
        return *features, features[0] is not features[1]
    if isinstance(encoded, Tensor) and encoded.ndim == 2:
        return encoded, encoded, False
    raise ConfigError(
        f"{model.run.record.method} has neither attribute and object features nor one vector "
        "for an image. Plot another run, or give the method `primitive_features`."
    )


def _primitives(
    dataset: Dataset, side: int, seen: np.ndarray, names: Sequence[str] | None
) -> list[int]:
    """Return the indices of the attributes (side 0) or objects (side 1) to show.

    With no `names`, those that have seen and unseen images come first, and then those that are in
    the most training pairs.
    """
    vocabulary, labels = (dataset.attrs, dataset.objs)[side], dataset.test.labels[:, side].numpy()
    tested = {vocabulary[i]: int(i) for i in np.unique(labels)}
    if names is None:
        partners = np.bincount(dataset.train.pairs[:, side].numpy(), minlength=len(vocabulary))
        both = set(labels[seen].tolist()) & set(labels[~seen].tolist())
        ranked = sorted(tested.values(), key=lambda i: (i not in both, -partners[i]))
        return sorted(ranked[: len(COLOURS)])
    if len(names) > len(COLOURS):
        raise ConfigError(f"A panel can tell {len(COLOURS)} {_SIDES[side]}s apart. Name fewer.")
    return look_up(names, tested)

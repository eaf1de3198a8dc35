"""A run's best pairs for some images, and its best images for a pair."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from czsl_bench.analysis.finished import FinishedRun, Places
from czsl_bench.analysis.model import Photos, TrainedModel, choose_images
from czsl_bench.config import Overrides, require
from czsl_bench.data.layout import Dataset, Split
from czsl_bench.errors import ConfigError, did_you_mean
from czsl_bench.registry import Registry
from czsl_bench.reporting.formats.spreadsheet import csv_text
from czsl_bench.runtime.files import output_path, write_text


def predict(
    run: str | Path,
    images: Photos = (),
    *,
    split: str | None = None,
    top: int = 3,
    world: str | None = None,
    output: str | Path | None = None,
    dataset: str | Path | None = None,
    data_root: str | Path | None = None,
    overrides: Overrides = (),
    registry: Registry | None = None,
) -> list[dict[str, Any]]:
    """Return the `top` pairs of each photo, or of each image of a `split`, best first.

    Unseen pairs get the bias that validation chose. An image of a split also has its `truth`,
    that pair's `rank` (None if it is masked), and whether that is `correct` at the run's top-k.
    `output` is a CSV file to write.
    """
    require(top >= 1, "top", top, "1 or more")
    target = None if output is None else output_path(output, [".csv"])
    finished = FinishedRun.open(run, Places(dataset, data_root, registry))
    world, chosen = finished.world(world), choose_images(finished, images, split)
    predictions = predictions_of(TrainedModel(finished, world, overrides), chosen, top)
    if target:
        write_text(target, as_csv(predictions))
    return predictions


def predictions_of(model: TrainedModel, images: Split, top: int) -> list[dict[str, Any]]:
    run, candidates = model.run, model.candidates(images)
    pairs = model.pairs[candidates]
    place = torch.full(run.seen_grid.shape, -1)
    place[pairs.unbind(dim=1)] = torch.arange(len(pairs))
    predictions = {}
    for row, every_score in model.scores(images):
        scores = every_score[candidates.numpy()]
        found: dict[str, Any] = {"image": images.images[row]}
        if len(images.labels):
            truth = images.labels[row]
            rank = _rank(scores, int(place[*truth]))
            correct = rank is not None and rank <= run.record.topk
            found |= {"truth": run.named(truth), "rank": rank, "correct": correct}
        best = [run.named(pairs[i]) | {"score": float(scores[i])} for i in _best(scores, top)]
        predictions[row] = {**found, "top": best}
    return [predictions[row] for row in range(len(images))]


def retrieve(
    run: str | Path,
    pair: str | tuple[str, str],
    images: Photos = (),
    *,
    split: str | None = None,
    top: int = 10,
    world: str | None = None,
    dataset: str | Path | None = None,
    data_root: str | Path | None = None,
    overrides: Overrides = (),
    registry: Registry | None = None,
) -> list[dict[str, Any]]:
    """Return the `top` images for a pair, best first: of the photos, a `split`, or the test split.

    The `score` is the pair's lead over its best rival, since raw scores shift from image to image.
    An image of a split also has its `truth`, and whether that is a `match`.
    """
    require(top >= 1, "top", top, "1 or more")
    finished = FinishedRun.open(run, Places(dataset, data_root, registry))
    wanted = torch.tensor(_find_pair(pair, finished.vocabulary))
    if not (finished.vocabulary.world_pairs("closed") == wanted).all(dim=1).any():
        if world == "closed" or "open" not in finished.record.worlds:
            raise ConfigError(
                f"{pair!r} is in no pair list, so it takes the open world. "
                "Give --world open, and a run that has that world."
            )
        world = "open"
    world = finished.world(world)
    chosen = choose_images(finished, images, split or (None if images else "test"))
    model = TrainedModel(finished, world, overrides)
    own = (model.pairs == wanted).all(dim=1)
    rivals = (model.candidates(chosen) & ~own).numpy()
    scores = np.empty(len(chosen))
    for row, every_score in model.scores(chosen):
        scores[row] = every_score[own.numpy()][0] - every_score[rivals].max()
    found = []
    for row in _best(scores, top):
        found.append({"image": str(chosen.paths[row]), "score": float(scores[row])})
        if len(chosen.labels):
            truth = chosen.labels[row]
            found[-1] |= {"truth": finished.named(truth), "match": torch.equal(truth, wanted)}
    return found


def as_csv(predictions: Sequence[dict[str, Any]]) -> str:
    """Write a line for each image."""
    lines = []
    for each in predictions:
        line = {"image": each["image"]}
        if "truth" in each:
            line |= {**each["truth"], "rank": each["rank"], "correct": each["correct"]}
        for number, pair in enumerate(each["top"], start=1):
            line |= {f"{key}_{number}": value for key, value in pair.items()}
        lines.append(line)
    return csv_text(lines)


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the places of the highest scores. A tie goes to the first, as in the evaluator."""
    count = min(count, len(scores))
    near = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return near[np.argsort(-scores[near], kind="stable")][:count]


def _rank(scores: np.ndarray, place: int) -> int | None:
    if place < 0:
        return None
    return 1 + int((scores[:place] >= scores[place]).sum() + (scores[place:] > scores[place]).sum())


def _find_pair(pair: str | tuple[str, str], dataset: Dataset) -> tuple[int, int]:
    """Read "attr obj" as it is spelled, or else in any case and with spaces for _ and dots."""
    text = pair if isinstance(pair, str) else " ".join(pair)
    names = text.split()
    if len(names) == 2 and names[0] in dataset.attrs and names[1] in dataset.objs:
        return dataset.attrs.index(names[0]), dataset.objs.index(names[1])
    words = _words(text)
    found = [
        (attr_idx, obj_idx)
        for attr_idx, attr in enumerate(map(_words, dataset.attrs))
        if words[: len(attr)] == attr
        for obj_idx, obj in enumerate(map(_words, dataset.objs))
        if words[len(attr) :] == obj
    ]
    if len(found) == 1:
        return found[0]
    if found:
        readings = " or ".join(repr(f"{dataset.attrs[a]} {dataset.objs[o]}") for a, o in found)
        raise ConfigError(f"{text!r} could be {readings}. Give one of those.")
    listed = dataset.world_pairs("closed").tolist()
    known = [f"{dataset.attrs[a]} {dataset.objs[o]}" for a, o in listed]
    raise ConfigError(
        f"{text!r} is not an attribute and an object of {dataset.name}.{did_you_mean(text, known)} "
        f"Give one of each, in quotes, as in {known[0]!r}."
    )


def _words(name: str) -> list[str]:
    return re.sub(r"[_.]", " ", name).casefold().split()

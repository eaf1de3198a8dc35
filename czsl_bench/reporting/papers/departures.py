"""How a run's setting differs from that of its method's paper."""

import math

from czsl_bench.reporting.papers.match import has_paper_recipe, official_name, published_for
from czsl_bench.reporting.papers.read import index
from czsl_bench.reporting.summary import Summary, assignment


def departures(summary: Summary) -> list[str]:
    """Name each departure but the open world's mask."""
    conditions, data, *_ = summary.ranking
    found = []
    if official_name(data.name) != data.name:
        found.append("rebuilt split")
    if summary.external:
        found.append("scores made by other code")
    elif not has_paper_recipe(summary):
        found.append("not the paper's recipe")
    if summary.imported:
        found.append("trained elsewhere")
    if "backbone.name" in summary.overrides and not published_for(summary):
        found.append("not the paper's backbone")
    if amount := conditions.training_images():
        found.append(amount)
    changes = sorted(summary.changes.items())
    found += [_change(key, value) for key, value in changes if key != "precision"]
    return found + sorted(summary.precisions - {"float32"})


def _change(key: str, value: object) -> str:
    if (key, value) == ("train.augment", False):
        return "no augmentation"
    if key == "train.epochs":
        return "1 epoch" if value == 1 else f"{value} epochs"
    return assignment(key, value)


def mask_departure(summary: Summary) -> str:
    """Say how the open world was masked, beside what the method's release does if that is known."""
    own = "threshold searched on validation" if summary.masked else "no mask"
    if summary.fixed_threshold is not None:
        own = f"threshold fixed at {summary.fixed_threshold}"
    thresholds = _release_thresholds(summary)
    if summary.method not in thresholds:
        return own
    if has_release_mask(summary):
        return f"{own}, as in the release"
    theirs = thresholds[summary.method]
    release = "no mask" if theirs is None else f"the threshold {theirs:.2f}"
    return f"{own}, where the release has {release}"


def has_release_mask(summary: Summary) -> bool:
    thresholds = _release_thresholds(summary)
    if summary.method not in thresholds:
        return False
    theirs, own = thresholds[summary.method], summary.fixed_threshold
    if theirs is None:
        return not summary.masked
    is_glove = summary.ranking.feasibility.startswith("glove")
    return is_glove and own is not None and math.isclose(own, theirs, rel_tol=1e-6)


def _release_thresholds(summary: Summary) -> dict[str, float | None]:
    return index()["release_thresholds"].get(official_name(summary.ranking.data.name), {})

"""Decides which runs a paper's figure may stand beside."""

from functools import cache
from typing import Any

from czsl_bench.registry import name_key
from czsl_bench.reporting.cells import MISSING
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.papers.read import Quote, index, published_figures
from czsl_bench.reporting.summary import Summary


def method_id(figure: Quote) -> str:
    """Return the name that czsl-bench, or a plugin, would give a paper's method."""
    return index()["methods"].get(figure.method, figure.method.lower())


def canonical_backbone(name: str) -> str:
    """Return one name for weights that go by several."""
    return index()["same_weights"].get(name, name)


@cache
def _backbones() -> dict[str, dict[str, Any]]:
    """Return the backbones of papers, by the papers' names and by czsl-bench's."""
    by_paper = {name_key(name): each for name, each in index()["backbones"].items()}
    return by_paper | {name_key(each["name"]): each for each in by_paper.values()}


def beside(figure: Quote, summary: Summary) -> Quote | None:
    """Return the figure as it is shown beside `summary`, or None if their tasks differ."""
    conditions, data, world, _ = summary.ranking
    # The standard split's own flaws are in the papers' figures too.
    standard = summary.dataset.standard_split
    if standard is False or (summary.dataset.has_flaws and not standard):
        return None
    task = world, conditions.topk, conditions.train_fraction
    if (figure.world, figure.topk, figure.train_fraction) != task:
        return None
    if not _same_backbone(figure, summary):
        return None
    if name_key(figure.dataset) == name_key(data.name):
        return figure
    official = index()["rebuilt_from"].get(data.name)
    if official and name_key(figure.dataset) == name_key(official):
        note = f"reported on the official {official} split, which {data.name} is not"
        return figure._replace(note=f"{figure.note}; {note}" if figure.note else note)
    return None


def _same_backbone(figure: Quote, summary: Summary) -> bool:
    conditions = summary.ranking.conditions
    name, size = canonical_backbone(figure.backbone), figure.image_size
    if known := _backbones().get(name_key(name)):
        name, size = known["name"], size or known["image_size"]
    if name_key(name) != name_key(canonical_backbone(conditions.backbone)):
        return False
    # A backbone that has no pretrained weights, such as a tiny one, is still itself.
    if conditions.random_weights and (known or summary.settings.get("backbone.random_weights")):
        return False
    return size in (None, conditions.image_size)


def published_for(summary: Summary) -> list[Quote]:
    """Return what the shipped tables report for the summary's own method and task."""
    if summary.mode != "standard" or summary.label_order:  # papers print the standard metrics
        return []
    figures = (beside(figure, summary) for figure in _by_method().get(summary.method, ()))
    return [figure for figure in figures if figure]


@cache
def _by_method() -> dict[str, list[Quote]]:
    return group_by(published_figures(), method_id)


def differences(summary: Summary, figure: Quote) -> list[float | None]:
    """Return measured minus reported in points for each metric; None where none is reported."""
    return [
        None if cell.value == MISSING else score.mean - float(cell.value)
        for score, cell in zip(summary.scores, figure.cells, strict=True)
    ]

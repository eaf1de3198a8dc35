"""Decides which runs a paper's figure may stand beside."""

from decimal import Decimal
from functools import cache
from typing import NamedTuple

from czsl_bench.config import WORLDS
from czsl_bench.records import METRICS
from czsl_bench.registry import name_key
from czsl_bench.reporting.cells import MISSING, Cell
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.papers.read import Quote, index, shipped_figures, shipped_tables
from czsl_bench.reporting.ranking import Conditions
from czsl_bench.reporting.summary import Summary

Published = dict[str, dict[str, float | None]] | None  # by world and metric


def method_id(figure: Quote) -> str:
    """Return the name that czsl-bench, or a plugin, would give a paper's method."""
    return index()["methods"].get(figure.method, figure.method.lower())


def canonical_backbone(name: str) -> str:
    """Return one name for weights that go by several."""
    return index()["same_weights"].get(name, name)


def papers_name(backbone: str) -> str:
    """Return what papers call a backbone, such as CLIP ViT-L/14."""
    name = canonical_backbone(backbone)
    names = (key for key, known in index()["backbones"].items() if known["name"] == name)
    return min(names, key=len, default=backbone)


def official_name(dataset: str) -> str:
    """Return the benchmark whose figures a dataset takes."""
    return index()["rebuilt_from"].get(dataset, dataset)


def has_paper_recipe(summary: Summary) -> bool:
    """A record that does not state its recipe's kind names the benchmark that it was for."""
    recipe = summary.runs[0].recipe
    if recipe.kind:
        return recipe.kind == "paper"
    return recipe.name == official_name(summary.ranking.data.name)


def beside(figure: Quote, summary: Summary, any_backbone: bool) -> Quote | None:
    """Return the figure as it is quoted beside `summary`, or None if their tasks differ."""
    conditions, data, world, _ = summary.ranking
    if not (_has_papers_data(summary) and _same_task(figure, data.name, world, conditions.topk)):
        return None
    amount = conditions.train_fraction, conditions.train_shots
    if (figure.train_fraction, figure.train_shots) != amount:
        return None
    # A backbone that has no pretrained weights, such as a tiny one, is still itself.
    has_weights = _backbone(figure).listed or summary.settings.get("backbone.random_weights")
    if not _same_backbone(figure, conditions) or (conditions.random_weights and has_weights):
        if not any_backbone:
            return None
        size = f", {figure.image_size} px" if figure.image_size else ""
        display = figure.display._replace(other_backbone=figure.backbone + size)
        figure = figure._replace(display=display)
    notes = [figure.note, "with a fine-tuned backbone" if _backbone(figure).tuned else ""]
    if name_key(figure.dataset) != name_key(data.name):
        notes.append(f"reported on the official {figure.dataset} split, which {data.name} is not")
    return figure._replace(note="; ".join(filter(None, notes)))


def published_for(summary: Summary) -> list[Quote]:
    """Return what the shipped tables report for the summary's own method and task."""
    conditions, data, world, _ = summary.ranking
    if summary.mode != "standard" or summary.label_order:  # papers print the standard metrics
        return []
    if conditions.random_weights or not _has_papers_data(summary):
        return []
    if conditions.training_images() and not has_paper_recipe(summary):
        return []
    return _published(summary.method, data.name, world, conditions, bool(summary.backbone_tuned))


def published_metrics(
    method: str, dataset: str, backbone: str, *, image_size: int, topk: int, tuned: bool
) -> Published:
    """Return {world: {S, U, H, AUC}} of a standard split as fractions, if any are published."""
    conditions = Conditions(
        random_weights=False, backbone=backbone, image_size=image_size, topk=topk
    )
    return {
        world: dict(zip(METRICS, map(_fraction, figures[0].cells), strict=True))
        for world in WORLDS
        if (figures := _published(method, dataset, world, conditions, tuned))
    } or None


def _fraction(cell: Cell) -> float | None:
    return None if cell.value == MISSING else float(Decimal(cell.value) / 100)


def _published(
    method: str, dataset: str, world: str, conditions: Conditions, tuned: bool
) -> list[Quote]:
    """Return the method's shipped figures that fit, its paper's or Table 1's first."""
    found: list[Quote] = []
    for stem, about in shipped_tables().items():
        own = [
            figure
            for figure in _by_method(stem).get(method, ())
            if _same_task(figure, dataset, world, conditions.topk)
            and _same_backbone(figure, conditions)
            and _backbone(figure).tuned in (None, tuned)
        ]
        found = (found or own[:1]) if about.get("fallback") else found + own
    return found


@cache
def _by_method(stem: str) -> dict[str, list[Quote]]:
    return group_by(shipped_figures(stem), method_id)


class _Backbone(NamedTuple):
    name: str  # as czsl-bench calls it
    image_size: int | None  # None: any
    listed: bool = False  # in the index
    tuned: bool | None = None  # where the paper's name for it says so


@cache
def _backbone(figure: Quote) -> _Backbone:
    name = canonical_backbone(figure.backbone)
    for key, known in index()["backbones"].items():
        if known.get("only_for", figure.method) != figure.method:
            continue
        if name_key(name) in (name_key(key), name_key(known["name"])):
            tuned = None if name == known["name"] else known.get("tuned")
            return _Backbone(known["name"], figure.image_size or known["image_size"], True, tuned)
    return _Backbone(name, figure.image_size)


def _has_papers_data(summary: Summary) -> bool:
    """The standard split's own flaws are in the papers' figures too."""
    standard = summary.dataset.standard_split
    return not summary.dataset.has_flaws if standard is None else standard


def _same_task(figure: Quote, dataset: str, world: str, topk: int) -> bool:
    names = name_key(dataset), name_key(official_name(dataset))
    return name_key(figure.dataset) in names and (figure.world, figure.topk) == (world, topk)


def _same_backbone(figure: Quote, conditions: Conditions) -> bool:
    theirs = _backbone(figure)
    same_name = name_key(theirs.name) == name_key(canonical_backbone(conditions.backbone))
    return same_name and theirs.image_size in (None, conditions.image_size)


def differences(summary: Summary, figure: Quote) -> list[float | None]:
    """Return measured minus reported in points for each metric; None where none is reported."""
    return [
        None if cell.value == MISSING else score.mean - float(cell.value)
        for score, cell in zip(summary.scores, figure.cells, strict=True)
    ]

"""Decides which runs a paper's figure may stand beside."""

from collections.abc import Callable
from decimal import Decimal
from functools import cache, partial
from typing import NamedTuple

from czsl_bench.config import WORLDS
from czsl_bench.records import METRICS
from czsl_bench.registry import name_key
from czsl_bench.reporting.cells import MISSING, Cell
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.papers.read import Quote, index, shipped_figures, shipped_tables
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
    conditions, data, *_ = summary.ranking
    amount = conditions.train_fraction, conditions.train_shots
    if not _same_task(figure, summary) or (figure.train_fraction, figure.train_shots) != amount:
        return None
    if not _same_backbone(figure, summary):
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
    if summary.mode != "standard" or summary.label_order:  # papers print the standard metrics
        return []
    if summary.ranking.conditions.training_images() and not has_paper_recipe(summary):
        return []

    def fits(figure: Quote) -> bool:
        tuned_alike = _backbone(figure).tuned in (None, bool(summary.backbone_tuned))
        return tuned_alike and _same_task(figure, summary) and _same_backbone(figure, summary)

    return _published(summary.method, fits)


def published_metrics(
    method: str, dataset: str, backbone: str, *, image_size: int, topk: int, tuned: bool
) -> Published:
    """Return {world: {S, U, H, AUC}} of a standard split as fractions, if any are published."""

    def fits(world: str, figure: Quote) -> bool:
        theirs = _backbone(figure)
        return (
            name_key(figure.dataset) == name_key(official_name(dataset))
            and (figure.world, figure.topk) == (world, topk)
            and theirs.name == canonical_backbone(backbone)
            and theirs.image_size in (None, image_size)
            and theirs.tuned in (None, tuned)
        )

    return {
        world: dict(zip(METRICS, map(_fraction, figures[0].cells), strict=True))
        for world in WORLDS
        if (figures := _published(method, partial(fits, world)))
    } or None


def _fraction(cell: Cell) -> float | None:
    return None if cell.value == MISSING else float(Decimal(cell.value) / 100)


def _published(method: str, fits: Callable[[Quote], bool]) -> list[Quote]:
    """Return the method's shipped figures that fit, its paper's or Table 1's first."""
    found: list[Quote] = []
    for stem, about in shipped_tables().items():
        own = list(filter(fits, _by_method(stem).get(method, ())))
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


def _same_task(figure: Quote, summary: Summary) -> bool:
    conditions, data, world, _ = summary.ranking
    # The standard split's own flaws are in the papers' figures too.
    standard = summary.dataset.standard_split
    if standard is False or (summary.dataset.has_flaws and not standard):
        return False
    if name_key(figure.dataset) not in (name_key(data.name), name_key(official_name(data.name))):
        return False
    return (figure.world, figure.topk) == (world, conditions.topk)


def _same_backbone(figure: Quote, summary: Summary) -> bool:
    conditions, backbone = summary.ranking.conditions, _backbone(figure)
    if name_key(backbone.name) != name_key(canonical_backbone(conditions.backbone)):
        return False
    # A backbone that has no pretrained weights, such as a tiny one, is still itself.
    has_weights = backbone.listed or summary.settings.get("backbone.random_weights")
    if conditions.random_weights and has_weights:
        return False
    return backbone.image_size in (None, conditions.image_size)


def differences(summary: Summary, figure: Quote) -> list[float | None]:
    """Return measured minus reported in points for each metric; None where none is reported."""
    return [
        None if cell.value == MISSING else score.mean - float(cell.value)
        for score, cell in zip(summary.scores, figure.cells, strict=True)
    ]

"""The shipped figures of papers, and which runs a reported figure may stand beside."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from czsl_bench.registry import name_key
from czsl_bench.reporting.entry import Entry
from czsl_bench.reporting.figures import Reported, read_figures
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.layout import MISSING
from czsl_bench.runtime.files import shipped_folder

_FOLDER = shipped_folder("_published", "leaderboards/published")


@cache
def _index() -> dict[str, Any]:
    return yaml.safe_load((_FOLDER / "index.yaml").read_text(encoding="utf-8"))


def shipped_tables() -> dict[str, dict[str, str]]:
    """Return each shipped table's `name` and `citation`, by the stem of its file."""
    return {Path(file).stem: about for file, about in _index()["sources"].items()}


@cache
def shipped_figures(stem: str) -> list[Reported]:
    return read_figures(_FOLDER / f"{stem}.csv", source=shipped_tables()[stem]["name"])


def published_figures() -> list[Reported]:
    return [figure for stem in shipped_tables() for figure in shipped_figures(stem)]


def method_id(figure: Reported) -> str:
    """Return the name that czsl-bench, or a plugin, would give a paper's method."""
    return _index()["methods"].get(figure.method, figure.method.lower())


def canonical_backbone(name: str) -> str:
    """Return one name for weights that go by several."""
    return _index()["same_weights"].get(name, name)


@cache
def _backbones() -> dict[str, dict[str, Any]]:
    """Return the backbones of papers, by the papers' names and by czsl-bench's."""
    by_paper = {name_key(name): each for name, each in _index()["backbones"].items()}
    return by_paper | {name_key(each["name"]): each for each in by_paper.values()}


def beside(figure: Reported, entry: Entry) -> Reported | None:
    """Return the figure as it is shown beside `entry`, or None if their tasks differ."""
    setting, data, world, _ = entry.ranking
    # The standard split's own flaws are in the papers' figures too.
    standard = entry.dataset.standard_split
    if standard is False or (entry.dataset.has_flaws and not standard):
        return None
    task = world, setting.topk, setting.train_fraction
    if (figure.world, figure.topk, figure.train_fraction) != task:
        return None
    if not _same_backbone(figure, entry):
        return None
    if name_key(figure.dataset) == name_key(data.name):
        return figure
    official = _index()["rebuilt_from"].get(data.name)
    if official and name_key(figure.dataset) == name_key(official):
        note = f"reported on the official {official} split, which {data.name} is not"
        return figure._replace(note=f"{figure.note}; {note}" if figure.note else note)
    return None


def _same_backbone(figure: Reported, entry: Entry) -> bool:
    setting = entry.ranking.setting
    name, size = canonical_backbone(figure.backbone), figure.image_size
    if known := _backbones().get(name_key(name)):
        name, size = known["name"], size or known["image_size"]
    if name_key(name) != name_key(canonical_backbone(setting.backbone)):
        return False
    # A backbone that has no pretrained weights, such as a tiny one, is still itself.
    if setting.random_weights and (known or entry.settings.get("backbone.random_weights")):
        return False
    return size in (None, setting.image_size)


def published_for(entry: Entry) -> list[Reported]:
    """Return what the shipped tables report for the entry's own method and task."""
    if entry.mode != "standard" or entry.label_order:  # papers print the standard metrics
        return []
    figures = (beside(figure, entry) for figure in _by_method().get(entry.method, ()))
    return [figure for figure in figures if figure]


@cache
def _by_method() -> dict[str, list[Reported]]:
    return group_by(published_figures(), method_id)


def differences(entry: Entry, figure: Reported) -> list[float | None]:
    """Return measured minus reported in points for each metric; None where none is reported."""
    return [
        None if cell.value == MISSING else score.mean - float(cell.value)
        for score, cell in zip(entry.scores, figure.cells, strict=True)
    ]

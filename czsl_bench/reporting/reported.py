"""Figures copied from papers, and how far measured runs lie from them. None is ever ranked."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import yaml

from czsl_bench.records import METRICS
from czsl_bench.reporting.entries import Entry, Setting, group_by
from czsl_bench.reporting.layout import (
    MISSING,
    Block,
    Cell,
    Mark,
    Result,
    Row,
    Table,
    paper_order,
    world_title,
)
from czsl_bench.runtime.files import shipped_folder


class Reported(NamedTuple):
    """One method's figures for one dataset and world, named and rounded as in the paper."""

    source: str
    citation: str
    world: str
    dataset: str
    method: str
    backbone: str
    cells: tuple[Cell, ...]
    note: str
    method_id: str
    setting: Setting | None  # None where the paper's weights can't be run here


_FOLDER = shipped_folder("_published", "leaderboards/published")


@cache
def _index() -> dict[str, Any]:
    return yaml.safe_load((_FOLDER / "index.yaml").read_text(encoding="utf-8"))


@cache
def reported_figures() -> tuple[Reported, ...]:
    index = _index()
    settings = {
        name: Setting(False, backbone["name"], backbone["image_size"], topk=1)
        for name, backbone in index["backbones"].items()
    }
    return tuple(
        Reported(
            source["name"],
            source["citation"],
            row["world"],
            row["dataset"],
            row["method"],
            row["backbone"],
            cells=tuple(Cell(row[name] or MISSING, row.get(f"{name}_se", "")) for name in METRICS),
            note=row.get("note", ""),
            method_id=index["methods"][row["method"]],
            setting=settings.get(row["backbone"]),
        )
        for file, source in index["sources"].items()
        for row in csv.DictReader((_FOLDER / file).read_text(encoding="utf-8").splitlines())
    )


def twins(entry: Entry) -> list[Reported]:
    """Return what papers report for the entry's method, dataset, world and setting.

    A copy of a dataset that does not match its card gets no figure.
    """
    if entry.standard_split is False:
        return []
    setting, data, world, _ = entry.ranking
    backbone = _index()["same_weights"].get(setting.backbone, setting.backbone)
    official = _index()["rebuilt_from"].get(data.name, data.name)
    key = entry.method, official, world, setting._replace(backbone=backbone)
    figures = _by_experiment().get(key, [])
    if official == data.name:
        return figures
    note = f"reported on the official {official} split, which {data.name} is not"
    return [f._replace(note="; ".join(filter(None, [f.note, note]))) for f in figures]


@cache
def _by_experiment() -> dict[tuple[str, str, str, Setting | None], list[Reported]]:
    return group_by(reported_figures(), lambda r: (r.method_id, r.dataset, r.world, r.setting))


def differences(entry: Entry, twin: Reported) -> list[float | None]:
    """Return measured minus reported in points, as METRICS; None where no figure is reported."""
    return [
        None if cell.value == MISSING else score.mean - float(cell.value)
        for score, cell in zip(entry.scores, twin.cells, strict=True)
    ]


def reported_tables() -> Iterator[Table]:
    """Yield a table for each source, with a row for each method and backbone."""
    for source, figures in group_by(reported_figures(), lambda r: r.source).items():
        datasets = paper_order(figure.dataset for figure in figures)
        blocks = []
        for world, shown in group_by(figures, lambda r: r.world).items():
            rows = []
            for (method, backbone), own in group_by(
                shown, lambda r: (r.method, r.backbone)
            ).items():
                results = {figure.dataset: Result(figure.cells) for figure in own}
                rows.append(Row(method, _notes(own), backbone, [results.get(d) for d in datasets]))
            blocks.append(Block(world, world_title(world), rows))
        caption = f"Reported, not measured here, and not ranked. In %, from {figures[0].citation}"
        yield Table("reported", f"Reported in {source}", caption, "Backbone", datasets, blocks)


def difference_table(measured: Table) -> Table | None:
    """Return the rows of `measured` that have twins, each as the twin and the distance from it."""
    blocks = [
        block._replace(rows=rows)
        for block in measured.blocks
        if (rows := [line for row in block.rows for line in _against_twins(row)])
    ]
    table = replace(
        measured,
        kind="difference",
        title=f"{measured.title}, against reported figures",
        caption="Differences are measured minus reported, in points. A paper's split, selection "
        "rule and feasibility source may differ from those used here.",
        detail="Source",
        blocks=blocks,
    )
    return table if blocks else None


def _against_twins(row: Row) -> Iterator[Row]:
    pairs = [
        (column, result.entry, twin)
        for column, result in enumerate(row.results)
        if result and result.entry
        for twin in twins(result.entry)
    ]
    for source, own in group_by(pairs, lambda pair: pair[2].source).items():
        reported: list[Result | None] = [None] * len(row.results)
        gaps = reported.copy()
        for column, entry, twin in own:
            reported[column] = Result(twin.cells)
            gaps[column] = Result(list(map(_signed, differences(entry, twin), twin.cells)))
        figures = [twin for _, _, twin in own]
        yield Row(f"{figures[0].method}, reported", _notes(figures), source, reported)
        yield Row(f"{row.label}, difference", row.marks, source, gaps)


def _signed(difference: float | None, reported: Cell) -> Cell:
    if difference is None:
        return Cell(MISSING)
    digits = len(reported.value.partition(".")[2])
    return Cell(f"{difference:+z.{digits}f}")


def _notes(figures: Sequence[Reported]) -> tuple[Mark, ...]:
    return tuple(Mark("¶", note) for note in sorted({figure.note for figure in figures} - {""}))

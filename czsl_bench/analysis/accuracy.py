"""Accuracy by attribute and by object, as a table and as the panels of a plot."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from czsl_bench.analysis.experiments import Seeds, labels, seed_list
from czsl_bench.analysis.mistakes import mistakes_of
from czsl_bench.errors import ConfigError, did_you_mean
from czsl_bench.reporting.cells import Cell
from czsl_bench.reporting.tables.layout import Block, Result, Row, Table

GROUPS = ("attributes", "objects")
MOST_PLOTTED = 30  # attributes, and objects

Primitive = Sequence[dict[str, Any]]  # an attribute's or object's accuracy in each experiment
T = TypeVar("T")


def by_primitive(experiments: Sequence[Seeds], world: str) -> dict[str, list[Primitive]]:
    found = [mistakes.accuracy() for mistakes in mistakes_of(experiments, world)]
    return {group: list(zip(*(each[group] for each in found), strict=True)) for group in GROUPS}


def title(experiments: Sequence[Seeds], world: str) -> str:
    record = experiments[0][0].record
    return f"Top-{record.topk} pair accuracy on {record.dataset}, {world} world"


def accuracy_table(experiments: Sequence[Seeds], world: str) -> Table:
    """Give a row to each attribute and object, and a column to each of one or two experiments."""
    names, rows = labels(experiments), []
    for group, primitives in by_primitive(experiments, world).items():
        for primitive in primitives:
            first, values = primitive[0], [100 * each["accuracy"] for each in primitive]
            cells = [Cell(str(first["images"])), Cell(str(first["unseen_images"]))]
            cells += [Cell(f"{value:.1f}") for value in values]
            if len(values) == 2:
                cells.append(Cell(f"{values[0] - values[1]:+z.1f}"))
            rows.append(Row(first["name"], (), (), [Result(cells)], group.capitalize()))
    seeds = "; ".join(f"{each[0].record.method}: {seed_list(each)}" for each in experiments)
    return Table(
        kind="accuracy",
        title=title(experiments, world),
        caption="The share, in %, of each attribute's or object's test images whose pair is right, "
        f"at the bias that validation chose. It is the mean over the seeds ({seeds}).",
        details=[],
        columns=[""],
        blocks=[Block(world, "", rows)],
        metrics=["Images", "Unseen", *names, *(["Difference"] if len(names) == 2 else [])],
        row_heading="Name",
        label="tab:accuracy",
    )


def panels(
    experiments: Sequence[Seeds], world: str, wanted: Sequence[Sequence[str] | None]
) -> dict[str, list[Primitive]]:
    """Return the attributes and the objects to plot, each under their heading."""
    found = {}
    for (group, every), names in zip(by_primitive(experiments, world).items(), wanted, strict=True):
        shown = _plotted(every, names)
        some = f"{len(shown)} of {len(every)} " if len(shown) < len(every) else ""
        found[f"{some}{group} (test images)".capitalize()] = shown
    return found


def _plotted(primitives: Sequence[Primitive], names: Sequence[str] | None) -> list[Primitive]:
    """Return the named ones, or else those with the most images, the first run's best first."""
    if names is None:
        largest = sorted(primitives, key=lambda each: -each[0]["images"])[:MOST_PLOTTED]
        return sorted(largest, key=lambda each: -each[0]["accuracy"])
    return look_up(names, {each[0]["name"]: each for each in primitives})


def look_up(names: Sequence[str], tested: Mapping[str, T]) -> list[T]:
    """Return what `tested` has for each attribute or object that the user named."""
    for name in names:
        if name not in tested:
            raise ConfigError(
                f"No test image has {name!r}.{did_you_mean(name, tested)} "
                "Spell it as test_pairs.txt does."
            )
    return [tested[name] for name in names]

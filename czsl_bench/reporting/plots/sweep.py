"""A sweep's metrics against the value that it varies."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from czsl_bench.records import METRICS
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.plots.style import figure, line_style, wrapped
from czsl_bench.reporting.summary import Score, Summary
from czsl_bench.reporting.tables.layout import world_title
from czsl_bench.reporting.tables.variants import (
    VariantResult,
    own_traits,
    shared_traits,
    varied_amounts,
)

Names = dict[Summary, str]


def draw_sweep(results: Sequence[VariantResult], axis: str, path: Path) -> None:
    """Draw each method's metrics in a panel or, against an amount of data, all methods' AUC."""
    draw: Callable[[Axes, Sequence[VariantResult]], None]
    if varied_amounts(results):
        draw = partial(_auc_of_methods, names=_line_names(results))
        panels = list(group_by(results, _data_and_world).values())
    else:
        draw, panels = _metrics_of_method, _by_method(results)
    columns = min(len(panels), 2)
    rows = math.ceil(len(panels) / columns)
    with figure(path, max(3.6 * columns, 4.6), 3 * rows + 0.5) as drawn:
        for number, own in enumerate(panels, start=1):
            axes = drawn.add_subplot(rows, columns, number)
            draw(axes, own)
            axes.set(title=_title(own), xlabel=axis)
            axes.grid(axis="y")
        legend: dict[str, Artist] = {}
        for axes in drawn.axes:
            handles, labels = axes.get_legend_handles_labels()
            legend |= dict(zip(labels, handles, strict=True))
        drawn.legend(legend.values(), list(legend), loc="outside lower center", ncols=3 * columns)


def _data_and_world(result: VariantResult) -> tuple[object, ...]:
    return result.summary.ranking.data, result.summary.ranking.world


def _by_method(results: Sequence[VariantResult]) -> list[list[VariantResult]]:
    """Group by method, dataset, world and, unless that is what varies, backbone."""
    panels = []
    for own in group_by(results, lambda r: (r.summary.method, *_data_and_world(r))).values():
        if len({result.variant for result in own}) == len(own):
            panels.append(own)
        else:
            panels += group_by(own, lambda r: r.summary.ranking.conditions.backbone).values()
    return panels


def _caveat(result: VariantResult) -> str:
    """Name whatever keeps a result from being ranked with ordinary ones."""
    if result.summary.label_order:
        return "\n(label order)"
    return "\n(transductive)" if result.summary.transductive else ""


def _line(axes: Axes, scores: Sequence[Score], label: str, number: int) -> None:
    """The values are evenly spaced, since they may span decades and include 0."""
    errors = None if scores[0].error is None else [score.error or 0 for score in scores]
    means = [score.mean for score in scores]
    axes.errorbar(range(len(means)), means, errors, label=label, capsize=2, **line_style(number))


def _metrics_of_method(axes: Axes, results: Sequence[VariantResult]) -> None:
    for i, name in enumerate(METRICS):
        _line(axes, [result.summary.scores[i] for result in results], f"test {name}", i)
    _line(axes, [result.validation[-1] for result in results], "validation AUC", len(METRICS))
    for place, result in enumerate(results):
        if result.chosen:
            axes.axvspan(
                place - 0.2, place + 0.2, color="0.9", zorder=0, label="chosen on validation"
            )
    axes.set_xticks(range(len(results)), [result.variant + _caveat(result) for result in results])
    axes.set_ylabel("%")


def _auc_of_methods(axes: Axes, results: Sequence[VariantResult], names: Names) -> None:
    styles = list(dict.fromkeys(names.values()))  # the same in every panel
    for name, own in group_by(results, lambda result: names[result.summary]).items():
        _line(axes, [result.summary.scores[-1] for result in own], name, styles.index(name))
    variants = list(dict.fromkeys(result.variant for result in results))
    axes.set_xticks(range(len(variants)), variants)
    axes.set_ylabel("test AUC (%)")


def _line_names(results: Sequence[VariantResult]) -> Names:
    said = {*shared_traits(results), *varied_amounts(results)}
    return {
        result.summary: (", ".join(own_traits(result, said)) or result.summary.method)
        + _caveat(result)
        for result in results
    }


def _title(results: Sequence[VariantResult]) -> str:
    summary = results[0].summary
    where = summary.ranking.data.name
    if summary.dataset.standard_split is False:
        where += ", not the standard split"
    if summary.dataset.has_flaws:
        where += ", with flaws"
    where += f". {world_title(summary.ranking.world)}"
    return wrapped(where, ", ".join(shared_traits(results)), width=46)

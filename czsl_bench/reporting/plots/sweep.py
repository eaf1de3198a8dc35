"""A sweep's metrics against the value that it varies."""

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from czsl_bench.records import METRICS
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.plots.style import figure, line_style, wrapped
from czsl_bench.reporting.tables.layout import world_title
from czsl_bench.reporting.tables.variants import VariantResult, shared_traits


def draw_sweep(results: Sequence[VariantResult], axis: str, path: Path) -> None:
    """Draw a panel for each method, dataset, world and, unless that is what varies, backbone."""
    panels = []
    for own in group_by(results, _panel_key).values():
        if len({result.variant for result in own}) == len(own):
            panels.append(own)
        else:
            panels += group_by(own, lambda r: r.summary.ranking.conditions.backbone).values()
    columns = min(len(panels), 2)
    rows = math.ceil(len(panels) / columns)
    with figure(path, max(3.6 * columns, 4.6), 3 * rows + 0.5) as drawn:
        for number, own in enumerate(panels, start=1):
            _panel(drawn.add_subplot(rows, columns, number), own, axis)
        legend: dict[str, Artist] = {}
        for axes in drawn.axes:
            handles, labels = axes.get_legend_handles_labels()
            legend |= dict(zip(labels, handles, strict=True))
        drawn.legend(legend.values(), list(legend), loc="outside lower center", ncols=3 * columns)


def _panel_key(result: VariantResult) -> tuple[object, ...]:
    return result.summary.method, result.summary.ranking.data, result.summary.ranking.world


def _tick_label(result: VariantResult) -> str:
    """Name a variant, with whatever keeps its scores from being ranked with ordinary ones."""
    if result.summary.label_order:
        return f"{result.variant}\n(label order)"
    return f"{result.variant}\n(transductive)" if result.summary.transductive else result.variant


def _panel(axes: Axes, results: Sequence[VariantResult], axis: str) -> None:
    places = range(len(results))  # evenly spaced, since values may span decades and include 0
    series = {
        f"test {name}": [result.summary.scores[i] for result in results]
        for i, name in enumerate(METRICS)
    }
    series["validation AUC"] = [result.validation[-1] for result in results]
    for number, (label, scores) in enumerate(series.items()):
        errors = None if scores[0].error is None else [score.error or 0 for score in scores]
        means = [score.mean for score in scores]
        axes.errorbar(places, means, errors, label=label, capsize=2, **line_style(number))
    for place, result in enumerate(results):
        if result.chosen:
            axes.axvspan(
                place - 0.2, place + 0.2, color="0.9", zorder=0, label="chosen on validation"
            )
    ranking = results[0].summary.ranking
    where = ranking.data.name
    if results[0].summary.dataset.standard_split is False:
        where += ", not the standard split"
    if results[0].summary.dataset.has_flaws:
        where += ", with flaws"
    where += f". {world_title(ranking.world)}"
    axes.set_title(wrapped(where, ", ".join(shared_traits(results)), width=46))
    axes.set_xticks(places, [_tick_label(result) for result in results])
    axes.set(xlabel=axis, ylabel="%")
    axes.grid(axis="y")

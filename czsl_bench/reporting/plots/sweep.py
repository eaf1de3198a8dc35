"""A sweep's metrics against the value that it varies."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from czsl_bench.records import METRICS
from czsl_bench.reporting.entries import group_by
from czsl_bench.reporting.layout import world_title
from czsl_bench.reporting.plots.style import figure, line_style, wrapped
from czsl_bench.reporting.trials import Trial, shared_traits


def draw_sweep(trials: Sequence[Trial], axis: str, path: Path) -> None:
    """Draw a panel for each method, dataset, world and, unless that is what varies, backbone."""
    panels = []
    for own in group_by(trials, lambda t: (t.entry.method, t.entry.ranking[1:3])).values():
        if len({trial.variant for trial in own}) == len(own):
            panels.append(own)
        else:
            panels += group_by(own, lambda t: t.entry.ranking.setting.backbone).values()
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    with figure(path, max(3.6 * columns, 4.6), 3 * rows + 0.5) as drawn:
        for number, own in enumerate(panels, start=1):
            _panel(drawn.add_subplot(rows, columns, number), own, axis)
        legend: dict[str, Artist] = {}
        for axes in drawn.axes:
            handles, labels = axes.get_legend_handles_labels()
            legend |= dict(zip(labels, handles, strict=True))
        drawn.legend(legend.values(), list(legend), loc="outside lower center", ncols=3 * columns)


def _panel(axes: Axes, trials: Sequence[Trial], axis: str) -> None:
    places = range(len(trials))  # evenly spaced, since values may span decades and include 0
    series = {
        f"test {name}": [trial.entry.scores[i] for trial in trials]
        for i, name in enumerate(METRICS)
    }
    series["validation AUC"] = [trial.validation[-1] for trial in trials]
    for number, (label, scores) in enumerate(series.items()):
        errors = None if scores[0].error is None else [score.error or 0 for score in scores]
        means = [score.mean for score in scores]
        axes.errorbar(places, means, errors, label=label, capsize=2, **line_style(number))
    for place, trial in enumerate(trials):
        if trial.chosen:
            axes.axvspan(
                place - 0.2, place + 0.2, color="0.9", zorder=0, label="chosen on validation"
            )
    ranking = trials[0].entry.ranking
    where = f"{ranking.data.name}. {world_title(ranking.world)}"
    axes.set_title(wrapped(where, ", ".join(shared_traits(trials)), width=46))
    axes.set_xticks(places, [trial.variant for trial in trials])
    axes.set(xlabel=axis, ylabel="%")
    axes.grid(axis="y")

"""Seen–unseen curves. Only comparable runs share a panel."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes

from czsl_bench.reporting.entries import Entry, group_by
from czsl_bench.reporting.layout import one_line, world_title
from czsl_bench.reporting.measured import column_names, figures, marks
from czsl_bench.reporting.plots.style import figure, legend_below, line_style, wrapped


def draw_curves(entries: Sequence[Entry], path: Path) -> None:
    panels = sorted(group_by(entries, lambda entry: entry.ranking).items())
    names = column_names({entry.ranking.data for entry in entries})
    labels = sorted({entry.label for entry in entries})  # a label looks the same in every panel
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    legend_rows = -(-max(len(own) for _, own in panels) // 2)
    notes = sorted({f"{m.symbol} {m.meaning}" for entry in entries for m in marks(entry)})
    height = rows * (3.3 + 0.18 * legend_rows) + 0.15 * len(notes)
    with figure(path, 4 * columns, height) as drawn:
        for number, (ranking, own) in enumerate(panels, start=1):
            axes = drawn.add_subplot(rows, columns, number)
            where = f"{names[ranking.data]}: {', '.join(ranking.setting.phrases())}"
            axes.set_title(wrapped(where, world_title(ranking.world, ranking.feasibility)))
            _panel(axes, sorted(own, key=lambda entry: -entry.scores[-1].mean), labels)
        for alike in group_by(range(len(panels)), lambda i: panels[i][0].data).values():
            _share_limits([drawn.axes[i] for i in alike])
        about = "Test split, a line for each seed. In brackets: the standard AUC."
        drawn.supxlabel(wrapped(about, *notes, width=68 * columns), fontsize=7.5)


def _share_limits(panels: Sequence[Axes]) -> None:
    """On one dataset's panels, equal areas must mean equal AUCs."""
    right, top = (min(1.05 * max(a.dataLim.max[i] for a in panels), 100) or 1 for i in (0, 1))
    for axes in panels:
        axes.set(xlim=(0, right), ylim=(0, top))


def _panel(axes: Axes, entries: Sequence[Entry], labels: Sequence[str]) -> None:
    handles, texts = [], []
    aucs = figures([entry.scores[-1] for entry in entries], "AUC")
    for entry, auc in zip(entries, aucs, strict=True):
        style = line_style(labels.index(entry.label))
        for record in entry.records:
            curve = record["curves"][entry.ranking.world]
            seen, unseen = ([100 * x for x in curve[side]] for side in ("seen", "unseen"))
            (line,) = axes.plot(seen, unseen, markevery=0.2, clip_on=False, **style)
        score = f"{auc.value} ± {auc.error}" if auc.error else auc.value
        handles.append(line)
        symbols = "".join(mark.symbol for mark in marks(entry))
        texts.append(wrapped(f"{one_line(entry.label)}{symbols} ({score})", width=28))
    axes.set(xlabel="Seen accuracy (%)", ylabel="Unseen accuracy (%)")
    axes.grid()
    legend_below(axes, handles, texts, gap=0.17, ncols=2, handlelength=2.8)

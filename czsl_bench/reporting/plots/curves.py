"""Seen–unseen curves. Only comparable runs share a panel."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.axes import Axes

from czsl_bench.reporting.entries import choose_configs
from czsl_bench.reporting.entry import Entry
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.layout import Mark, number_marks, one_line
from czsl_bench.reporting.measured import column_names, figures
from czsl_bench.reporting.notes import block_title, config_notes, marks, run_notes
from czsl_bench.reporting.plots.style import figure, legend_below, line_style, wrapped


def draw_curves(entries: Sequence[Entry], path: Path) -> None:
    entries = choose_configs(entries)
    panels = sorted(group_by(entries, lambda e: (e.ranking, _scoring_phrase(e))).items())
    names = column_names({entry.ranking.data for entry in entries})
    labels = sorted({entry.label for entry in entries})  # a label looks the same in every panel
    columns = min(len(panels), 2)
    rows = math.ceil(len(panels) / columns)
    legend_rows = math.ceil(max(len(own) for _, own in panels) / 2)
    symbols = number_marks(mark for entry in entries for mark in _marks(entry))
    footer = wrapped(
        "Test split, a line for each seed. In brackets: the standard AUC.",
        *(f"{symbol} {mark.meaning}" for mark, symbol in symbols.items()),
        *config_notes(entries),
        *run_notes(entries),
        width=68 * columns,
    )
    height = rows * (3.3 + 0.18 * legend_rows) + 0.15 * footer.count("\n")
    with figure(path, 4 * columns, height) as drawn:
        for number, ((ranking, scoring), own) in enumerate(panels, start=1):
            axes = drawn.add_subplot(rows, columns, number)
            where = f"{names[ranking.data]}: {', '.join(ranking.setting.phrases())}"
            world = block_title(own, lambda entry: entry.ranking.data.name)
            axes.set_title(wrapped(where, f"{world}. {scoring}" if scoring else world))
            _panel(axes, sorted(own, key=_legend_order), labels, symbols)
        for alike in group_by(range(len(panels)), lambda i: panels[i][0][0].data).values():
            _share_limits([drawn.axes[i] for i in alike])
        drawn.supxlabel(footer, fontsize=7.5)


def _scoring_phrase(entry: Entry) -> str:
    """Name what keeps an entry out of the panel of ordinary runs, if anything does."""
    if entry.label_order:
        return "Label order, not ranked"
    return "Transductive" if entry.transductive else ""


def _marks(entry: Entry) -> tuple[Mark, ...]:
    """A panel has no sections, so a mark tells a tuned backbone from a frozen one."""
    tuned = (Mark("△", "tuned backbone"),) if entry.backbone_tuned else ()
    return marks(entry) + tuned


def _legend_order(entry: Entry) -> tuple[bool, float]:
    return bool(entry.backbone_tuned), -entry.scores[-1].mean if entry.ranked else 1


def _share_limits(panels: Sequence[Axes]) -> None:
    """On one dataset's panels, equal areas must mean equal AUCs."""
    right, top = (min(1.05 * max(a.dataLim.max[i] for a in panels), 100) or 1 for i in (0, 1))
    for axes in panels:
        axes.set(xlim=(0, right), ylim=(0, top))


def _panel(
    axes: Axes, entries: Sequence[Entry], labels: Sequence[str], symbols: Mapping[Mark, str]
) -> None:
    handles, texts = [], []
    aucs = figures([entry.scores[-1] for entry in entries], "AUC")
    for entry, auc in zip(entries, aucs, strict=True):
        style = line_style(labels.index(entry.label))
        for run in entry.runs:
            curve = run.curves[entry.ranking.world]
            seen, unseen = [100 * x for x in curve.seen], [100 * y for y in curve.unseen]
            (line,) = axes.plot(seen, unseen, markevery=0.2, clip_on=False, **style)
        score = f"{auc.value} ± {auc.error}" if auc.error else auc.value
        handles.append(line)
        own = "".join(symbols[mark] for mark in _marks(entry))
        texts.append(wrapped(f"{one_line(entry.label)}{own} ({score})", width=28))
    axes.set(xlabel="Seen accuracy (%)", ylabel="Unseen accuracy (%)")
    axes.grid()
    legend_below(axes, handles, texts, gap=0.17, ncols=2, handlelength=2.8)

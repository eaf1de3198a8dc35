"""Seen–unseen curves. Only comparable runs share a panel."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.axes import Axes

from czsl_bench.reporting.board import choose_configs
from czsl_bench.reporting.cells import metric_cells, one_line
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.plots.style import figure, legend_below, line_style, wrapped
from czsl_bench.reporting.summary import Summary
from czsl_bench.reporting.tables.layout import Mark, number_marks
from czsl_bench.reporting.tables.measured import column_names
from czsl_bench.reporting.tables.notes import block_title, config_notes, marks, run_notes


def draw_curves(summaries: Sequence[Summary], path: Path) -> None:
    summaries = choose_configs(summaries)
    panels = sorted(group_by(summaries, lambda s: (s.ranking, _scoring_phrase(s))).items())
    names = column_names(summaries)
    labels = sorted({summary.label for summary in summaries})  # each has one style in all panels
    columns = min(len(panels), 2)
    rows = math.ceil(len(panels) / columns)
    legend_rows = math.ceil(max(len(own) for _, own in panels) / 2)
    symbols = number_marks(mark for summary in summaries for mark in _marks(summary))
    footer = wrapped(
        "Test split, a line for each seed. In brackets: the standard AUC.",
        *(f"{symbol} {mark.meaning}" for mark, symbol in symbols.items()),
        *config_notes(summaries),
        *run_notes(summaries),
        width=68 * columns,
    )
    height = rows * (3.3 + 0.18 * legend_rows) + 0.15 * footer.count("\n")
    with figure(path, 4 * columns, height) as drawn:
        for number, ((ranking, scoring), own) in enumerate(panels, start=1):
            axes = drawn.add_subplot(rows, columns, number)
            where = f"{names[ranking.data]}: {', '.join(ranking.conditions.phrases())}"
            world = block_title(own, names)
            axes.set_title(wrapped(where, f"{world}. {scoring}" if scoring else world))
            _panel(axes, sorted(own, key=_legend_order), labels, symbols)
        for alike in group_by(range(len(panels)), lambda i: panels[i][0][0].data).values():
            _share_limits([drawn.axes[i] for i in alike])
        drawn.supxlabel(footer, fontsize=7.5)


def _scoring_phrase(summary: Summary) -> str:
    """Name what keeps a summary out of the panel of ordinary runs, if anything does."""
    if summary.label_order:
        return "Label order, not ranked"
    return "Transductive" if summary.transductive else ""


def _marks(summary: Summary) -> tuple[Mark, ...]:
    """A panel has no sections, so a mark tells a tuned backbone from a frozen one."""
    tuned = (Mark("△", "tuned backbone"),) if summary.backbone_tuned else ()
    return (*marks(summary), *tuned)


def _legend_order(summary: Summary) -> tuple[bool, float]:
    return bool(summary.backbone_tuned), -summary.scores[-1].mean if summary.ranked else 1


def _share_limits(panels: Sequence[Axes]) -> None:
    """On one dataset's panels, equal areas must mean equal AUCs."""
    right, top = (min(1.05 * max(a.dataLim.max[i] for a in panels), 100) or 1 for i in (0, 1))
    for axes in panels:
        axes.set(xlim=(0, right), ylim=(0, top))


def _panel(
    axes: Axes, summaries: Sequence[Summary], labels: Sequence[str], symbols: Mapping[Mark, str]
) -> None:
    handles, texts = [], []
    aucs = metric_cells([summary.scores[-1] for summary in summaries], "AUC")
    for summary, auc in zip(summaries, aucs, strict=True):
        style = line_style(labels.index(summary.label))
        for run in summary.runs:
            curve = run.curves[summary.ranking.world]
            seen, unseen = [100 * x for x in curve.seen], [100 * y for y in curve.unseen]
            (line,) = axes.plot(seen, unseen, markevery=0.2, clip_on=False, **style)
        score = f"{auc.value} ± {auc.error}" if auc.error else auc.value
        handles.append(line)
        own = "".join(symbols[mark] for mark in _marks(summary))
        texts.append(wrapped(f"{one_line(summary.label)}{own} ({score})", width=28))
    axes.set(xlabel="Seen accuracy (%)", ylabel="Unseen accuracy (%)")
    axes.grid()
    legend_below(axes, handles, texts, gap=0.17, ncols=2, handlelength=2.8)

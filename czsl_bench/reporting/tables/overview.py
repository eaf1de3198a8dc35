"""One row for each run of a paper's recipe: its published AUC, its own, and what differs."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from czsl_bench.reporting.board import Board
from czsl_bench.reporting.cells import MISSING, Cell, metric_cells
from czsl_bench.reporting.groups import group_by, in_all
from czsl_bench.reporting.papers.departures import departures, has_release_mask
from czsl_bench.reporting.papers.match import papers_name, published_for
from czsl_bench.reporting.papers.read import Quote
from czsl_bench.reporting.summary import Summary
from czsl_bench.reporting.tables.layout import Block, Mark, Result, Row, Table
from czsl_bench.reporting.tables.measured import column_names
from czsl_bench.reporting.tables.notes import marks, threshold_text
from czsl_bench.reporting.tables.quoted import note_marks

_HEADINGS = (
    "Closed, published",
    "Closed, measured",
    "Open, published",
    "Open, searched",
    "Open, release's mask",
)
_CAPTION = (
    "Test AUC in %, {mode} metrics, mean ± standard error of n seeds. The open world is measured "
    "at the threshold searched on validation, and with the mask of the method's release. In "
    "brackets: the share of unseen test images whose own pair is masked."
)
_SAID_BY_DEPARTURES = {"§", "°", "◊"}
_TRANSDUCTIVE = Mark("△", "transductive: an image's scores depend on other evaluated images")


class _Measured(NamedTuple):
    """The summaries of one config."""

    closed: Summary | None
    searched: Summary | None
    release: Summary | None

    @property
    def present(self) -> list[Summary]:
        return [summary for summary in self if summary]


def overview_tables(board: Board) -> Iterator[Table]:
    spec = board.spec
    by_data = group_by(board.summaries, lambda summary: summary.ranking.data)
    for data, name in column_names(board.summaries, spec.datasets).items():
        comparable = (summary for summary in by_data[data] if not summary.label_order)
        by_config = group_by(comparable, lambda s: (s.ranking.conditions, s.label, s.variant))
        configs = [each for each in map(_by_mask, by_config.values()) if each.present]
        if not configs:
            continue
        shared = in_all(departures(summary) for each in configs for summary in each.present)
        rows = [_row(each, shared) for each in sorted(configs, key=_order)]
        yield Table(
            "overview",
            spec.caption or f"Published and measured on {name}",
            _CAPTION.format(mode=by_data[data][0].mode),
            ["Backbone", "n"],
            [data.name],
            [Block("", "", rows)],
            notes=[f"Every row differs from its paper in: {'; '.join(shared)}."] if shared else [],
            metrics=_HEADINGS,
            checks=list(spec.checks),
            remarks=["Threshold, searched / release's", "What else differs"],
            label=spec.label,
            bare=spec.bare,
        )


def _by_mask(summaries: Sequence[Summary]) -> _Measured:
    closed = searched = release = None
    for summary in summaries:
        if summary.ranking.world == "closed":
            closed = summary
        elif has_release_mask(summary):
            release = summary
        elif summary.masked and summary.fixed_threshold is None:
            own_source = "eval.feasibility" in summary.overrides
            searched = searched if own_source else summary
    return _Measured(closed, searched, release)


def _order(measured: _Measured) -> tuple[int, str, float]:
    first = measured.present[0]
    return first.display.position, first.ranking.conditions.backbone, first.scores[-1].mean


def _row(measured: _Measured, shared: Collection[str]) -> Row:
    closed, searched, release = measured
    first = measured.present[0]
    in_closed, in_open = _published(closed), _published(searched or release)
    cells = [_quoted(in_closed), _auc(closed), _quoted(in_open), _auc(searched), _auc(release)]

    own_marks = [mark for mark in marks(first) if mark.symbol not in _SAID_BY_DEPARTURES]
    if first.transductive:
        own_marks.append(_TRANSDUCTIVE)
    for figure in filter(None, [in_closed, in_open]):
        own_marks += [Mark("*", f"published: {figure.source}"), *note_marks(figure)]

    seeds = [str(len(summary.seeds)) if summary else MISSING for summary in measured]
    counts = set(seeds) - {MISSING}
    differs = (each for summary in measured.present for each in departures(summary))
    return Row(
        first.display.name or first.method,
        tuple(dict.fromkeys(own_marks)),
        (_backbone(first), counts.pop() if len(counts) == 1 else "/".join(seeds)),
        [Result(cells)],
        display=first.display,
        remarks=(
            f"{_threshold(searched)} / {_threshold(release)}",
            "; ".join(each for each in dict.fromkeys(differs) if each not in shared),
        ),
    )


def _backbone(summary: Summary) -> str:
    """Name the backbone, with whatever about it and its use is not as papers have it."""
    conditions = summary.ranking.conditions
    backbone, _, scoring = conditions.phrases()
    parts = [papers_name(backbone)]
    if "backbone.image_size" in summary.overrides:
        parts.append(f"{conditions.image_size} px")
    if scoring != "top-1":
        parts.append(scoring)
    return ", ".join(parts)


def _published(summary: Summary | None) -> Quote | None:
    return next(iter(published_for(summary)), None) if summary else None


def _quoted(figure: Quote | None) -> Cell:
    return figure.cells[-1] if figure else Cell(MISSING)


def _auc(summary: Summary | None) -> Cell:
    return metric_cells([summary.scores[-1]], "AUC")[0] if summary else Cell(MISSING)


def _threshold(summary: Summary | None) -> str:
    if summary is None:
        return MISSING
    return threshold_text(summary) if summary.masked else "no mask"

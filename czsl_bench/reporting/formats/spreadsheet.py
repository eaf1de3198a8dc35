"""CSV with one line for each method, config, dataset and world, and every setting spelled out."""

import csv
import io
from collections.abc import Iterable, Sequence
from decimal import Decimal
from statistics import fmean
from typing import Any

from czsl_bench.records import METRICS, Flaws
from czsl_bench.reporting.board import Board
from czsl_bench.reporting.cells import MISSING, Cell, one_line
from czsl_bench.reporting.papers.departures import departures, mask_departure
from czsl_bench.reporting.papers.match import differences, method_id, published_for
from czsl_bench.reporting.papers.read import Quote
from czsl_bench.reporting.summary import Summary
from czsl_bench.reporting.tables.layout import Table
from czsl_bench.reporting.tables.notes import changes_text

Line = dict[str, Any]


def spreadsheet(boards: Sequence[Board], reported: Sequence[Quote] = ()) -> str:
    """Write measured rows, quoted ones, and `reported` or else the rows' published figures."""
    lines, published = [], []
    for board in boards:
        for summary in board.summaries:
            own = published_for(summary) if board.spec.published else []
            lines += [_measured(summary), *(_difference(summary, figure) for figure in own)]
            published += own
    quoted = [figure for board in boards for own in board.quotes.values() for figure in own]
    return csv_text([*lines, *map(_reported, dict.fromkeys([*quoted, *(reported or published)]))])


def plain_grid(tables: Sequence[Table]) -> str:
    """Write tables of one column group as they are printed."""
    lines = []
    for table in tables:
        headings = [table.row_heading, *table.details, *table.metrics]
        for block in table.blocks:
            for row in block.rows:
                values = [row.label, *row.details, *map(_number, row.cells())]
                group = {"Group": name} if (name := row.section or block.title) else {}
                lines.append(dict(zip(headings, values, strict=True)) | group)
    return csv_text(lines)


def _number(cell: Cell) -> Decimal | None:
    """Keep the printed digits, but not as text, whose sign would get an apostrophe."""
    return None if cell.value == MISSING else Decimal(cell.value)


def csv_text(lines: Sequence[Line]) -> str:
    text = io.StringIO()
    columns = dict.fromkeys(column for line in lines for column in line)
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: _plain(value) for column, value in line.items()} for line in lines)
    return text.getvalue()


def _figures(pairs: Iterable[tuple[Any, Any]]) -> Line:
    """Name each metric's (mean, error)."""
    line: Line = {}
    for name, (mean, error) in zip(METRICS, pairs, strict=True):
        line |= {name: mean, f"{name}_se": error}
    return line


def _measured(summary: Summary) -> Line:
    conditions, data, world, feasibility = summary.ranking
    runs, flaws, has_cost = summary.runs, summary.dataset.flaws, not summary.external
    order = "labels" if summary.label_order else "shuffled" if summary.transductive else ""
    return {
        "kind": "measured",
        "dataset": data.name,
        "world": world,
        "method": summary.method,
        "variant": summary.variant,
        "metric": summary.mode,
        "n": len(summary.seeds),
        **_figures(summary.scores),
        "backbone": conditions.backbone,
        "pretrained": not conditions.random_weights,
        "image_size": conditions.image_size,
        "topk": conditions.topk,
        "feasibility": feasibility,
        "selection": summary.selection_rule,
        "seeds": _distinct(summary.seeds),
        "unseen_pairs_in_training": summary.unseen_pairs,
        "side_information": ", ".join(summary.side_information),
        "recipe_changes": changes_text(summary),
        "without_augmentation": summary.unaugmented,
        "trained_parameters": summary.trained_parameters if has_cost else None,
        "wall_seconds": summary.wall_seconds if has_cost else None,
        "peak_memory_bytes": round(summary.peak_memory_bytes) if has_cost else None,
        "hardware": summary.hardware,
        "split_hash": data.split_hash,
        "content_hash": _distinct(run.content_hash for run in runs),
        "config_hash": _distinct(run.config_hash for run in runs),
        "source": None,
        "note": None,
        "train_fraction": conditions.train_fraction,
        "standard_split": summary.dataset.standard_split,
        "name": summary.label,
        "protocol": conditions.protocol,
        "method_version": runs[0].method_version,
        "images_hash": _distinct(run.images_hash for run in runs if run.images_hash),
        **{f"flaws_{kind}": flaws.get(kind) for kind in Flaws.model_fields},
        "backbone_tuned": summary.backbone_tuned,
        "transductive": summary.transductive,
        "eval_order": order,
        "audited": summary.audited,
        "external": summary.external,
        "code_hash": _distinct(run.code_hash for run in runs if run.code_hash),
        "candidates": _distinct(summary.candidates),
        "prompt": summary.prompt,
        "masked_images": 100 * fmean(summary.masked_images) if summary.masked_images else None,
        "tuning_trials": summary.tuning_trials,
        "validation_AUC": summary.validation[-1].mean if summary.validation else None,
        "settings": summary.num_configs,
        "chosen_from": summary.chosen_from,
        "ranked": summary.ranked,
        "threshold": _distinct(summary.thresholds),
        "train_shots": conditions.train_shots or None,
        "parameters": summary.parameters,
        "gflops": summary.gflops.get(world),
        "imported": " ".join(summary.imported),
        **{f"accuracy_{name}": score.mean for name, score in summary.groups.items()},
    }


def _distinct(values: Iterable[Any]) -> str:
    return " ".join(map(str, sorted(set(values))))


def _difference(summary: Summary, figure: Quote) -> Line:
    gaps = _figures((gap, None) for gap in differences(summary, figure))
    mask = mask_departure(summary) if figure.world == "open" else ""
    note = "; ".join(filter(None, [figure.note, *departures(summary), mask]))
    about = {"kind": "difference", "source": figure.source, "note": note, "ranked": False}
    return _measured(summary) | gaps | about


def _reported(figure: Quote) -> Line:
    copied = ("dataset", "world", "backbone", "image_size", "topk", "source", "note")
    return {
        "kind": "reported",
        "method": method_id(figure),
        "name": figure.label,
        "metric": "standard",
        "train_fraction": figure.train_fraction,
        "train_shots": figure.train_shots or None,
        "ranked": False,
        **{column: getattr(figure, column) for column in copied},
        **_figures((None if c.value == MISSING else c.value, c.error) for c in figure.cells),
    }


def _plain(value: Any) -> Any:
    """Round numbers, and put an apostrophe before text that a spreadsheet would run."""
    if isinstance(value, float):
        return round(value, 4) + 0.0  # never "-0.0"
    if not isinstance(value, str):
        return value
    text = one_line(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

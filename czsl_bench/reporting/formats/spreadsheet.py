"""CSV with one line for each method, config, dataset and world, and every setting spelled out."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from czsl_bench.records import METRICS
from czsl_bench.reporting import published
from czsl_bench.reporting.entry import Entry
from czsl_bench.reporting.figures import Reported
from czsl_bench.reporting.layout import MISSING, one_line
from czsl_bench.reporting.notes import changes_text

_COLUMNS = (
    "kind",
    "dataset",
    "world",
    "method",
    "variant",
    "metric",
    "n",
    *(f"{name}{suffix}" for name in METRICS for suffix in ("", "_se")),
    "backbone",
    "pretrained",
    "image_size",
    "topk",
    "feasibility",
    "selection",
    "seeds",
    "unseen_pairs_in_training",
    "side_information",
    "recipe_changes",
    "without_augmentation",
    "trained_parameters",
    "wall_seconds",
    "peak_memory_bytes",
    "hardware",
    "split_hash",
    "content_hash",
    "config_hash",
    "source",
    "note",
    "train_fraction",
    "standard_split",
    "name",
    "protocol",
    "method_version",
    "images_hash",
    "flaws_leaked",
    "flaws_unusable",
    "flaws_skipped",
    "backbone_tuned",
    "transductive",
    "eval_order",
    "audited",
    "external",
    "code_hash",
    "candidates",
    "prompt",
    "masked_pairs_win",
    "tuning_trials",
    "validation_AUC",
    "settings",
    "chosen_from",
    "ranked",
)


def spreadsheet(entries: Sequence[Entry], reported: Sequence[Reported], differences: bool) -> str:
    """Write `entries`, each with its distance from published figures if asked, then `reported`."""
    lines = []
    for entry in entries:
        lines.append(_measured(entry))
        if differences:
            lines += _differences(entry)
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, lineterminator="\n")
    writer.writeheader()
    for line in [*lines, *map(_reported, dict.fromkeys(reported))]:
        writer.writerow({column: plain(value) for column, value in line.items()})
    return text.getvalue()


def _experiment(entry: Entry) -> dict[str, Any]:
    """Return the columns that say which runs a line is about."""
    setting, data, world, feasibility = entry.ranking
    return {
        "dataset": data.name,
        "world": world,
        "method": entry.method,
        "variant": entry.variant,
        "name": entry.label,
        "metric": entry.mode,
        "backbone": setting.backbone,
        "pretrained": not setting.random_weights,
        "image_size": setting.image_size,
        "topk": setting.topk,
        "train_fraction": setting.train_fraction,
        "protocol": setting.protocol,
        "method_version": entry.runs[0].method_version,
        "standard_split": entry.dataset.standard_split,
        "feasibility": feasibility,
        "split_hash": data.split_hash,
        "content_hash": _distinct(run.content_hash for run in entry.runs),
        "images_hash": _distinct(run.images_hash for run in entry.runs if run.images_hash),
        "config_hash": _distinct(run.config_hash for run in entry.runs),
        "backbone_tuned": entry.backbone_tuned,
        "transductive": entry.transductive,
        "eval_order": "labels" if entry.label_order else "shuffled" if entry.transductive else "",
    }


def _measured(entry: Entry) -> dict[str, Any]:
    scores = dict(zip(METRICS, entry.scores, strict=True))
    return {
        "kind": "measured",
        **_experiment(entry),
        **{name: score.mean for name, score in scores.items()},
        **{f"{name}_se": score.error for name, score in scores.items()},
        **{f"flaws_{kind}": count for kind, count in (entry.dataset.flaws or {}).items()},
        "n": len(entry.seeds),
        "seeds": _distinct(entry.seeds),
        "selection": entry.selection_rule,
        "unseen_pairs_in_training": entry.unseen_pairs,
        "side_information": entry.side_information,
        "recipe_changes": changes_text(entry),
        "without_augmentation": entry.unaugmented,
        **({} if entry.external else _cost(entry)),
        "hardware": entry.hardware,
        "audited": entry.audited,
        "external": entry.external,
        "code_hash": _distinct(entry.code_hashes),
        "candidates": _distinct(entry.candidates),
        "prompt": entry.prompt,
        "masked_pairs_win": entry.masked_pairs_win,
        "tuning_trials": entry.tuning_trials,
        "validation_AUC": entry.validation[-1].mean if entry.validation else None,
        "settings": entry.num_configs,
        "chosen_from": entry.chosen_from,
        "ranked": entry.ranked,
    }


def _distinct(values: Iterable[Any]) -> str:
    return " ".join(map(str, sorted(set(values))))


def _differences(entry: Entry) -> Iterator[dict[str, Any]]:
    for figure in published.published_for(entry):
        gaps = dict(zip(METRICS, published.differences(entry, figure), strict=True))
        about = {"source": figure.source, "note": figure.note}
        yield {"kind": "difference", **_experiment(entry), **gaps, **about}


def _reported(figure: Reported) -> dict[str, Any]:
    cells = dict(zip(METRICS, figure.cells, strict=True))
    copied = ("dataset", "world", "backbone", "image_size", "topk", "source", "note")
    return {
        "kind": "reported",
        "method": published.method_id(figure),
        "name": figure.label,
        "metric": "standard",
        "train_fraction": figure.train_fraction,
        "ranked": False,
        **{column: getattr(figure, column) for column in copied},
        **{name: cell.value for name, cell in cells.items() if cell.value != MISSING},
        **{f"{name}_se": cell.error for name, cell in cells.items()},
    }


def plain(value: Any) -> Any:
    """Round numbers, and put an apostrophe before text that a spreadsheet would run."""
    if isinstance(value, float):
        return round(value, 4) + 0.0  # never "-0.0"
    if not isinstance(value, str):
        return value
    text = one_line(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _cost(entry: Entry) -> dict[str, Any]:
    return {
        "trained_parameters": entry.trained_parameters,
        "wall_seconds": entry.wall_seconds,
        "peak_memory_bytes": round(entry.peak_memory_bytes),
    }

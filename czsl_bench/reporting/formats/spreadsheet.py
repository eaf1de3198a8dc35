"""CSV with one line for each method, config, dataset and world, and every setting spelled out."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import Any

from czsl_bench.records import METRICS
from czsl_bench.reporting.entries import Entry
from czsl_bench.reporting.layout import MISSING, one_line
from czsl_bench.reporting.reported import Reported, differences, twins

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
)


def spreadsheet(entries: Sequence[Entry], reported: Sequence[Reported], mode: str) -> str:
    """Write `entries`, each followed by its distance from its twins, and then `reported`."""
    lines = [line for entry in entries for line in _measured(entry, mode)]
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, lineterminator="\n")
    writer.writeheader()
    for line in [*lines, *map(_reported, reported)]:
        writer.writerow({column: plain(value) for column, value in line.items()})
    return text.getvalue()


def _measured(entry: Entry, mode: str) -> Iterator[dict[str, Any]]:
    setting, data, world, feasibility = entry.ranking
    experiment = {
        "dataset": data.name,
        "world": world,
        "method": entry.method,
        "variant": entry.variant,
        "metric": mode,
        "backbone": setting.backbone,
        "pretrained": not setting.random_weights,
        "image_size": setting.image_size,
        "topk": setting.topk,
        "train_fraction": setting.train_fraction,
        "standard_split": entry.standard_split,
        "feasibility": feasibility,
        "split_hash": data.split_hash,
        "content_hash": data.content_hash,
        "config_hash": entry.records[0]["config_hash"],
    }
    scores = dict(zip(METRICS, entry.scores, strict=True))
    yield {
        "kind": "measured",
        **experiment,
        **{name: score.mean for name, score in scores.items()},
        **{f"{name}_se": score.error for name, score in scores.items()},
        "n": len(entry.records),
        "seeds": " ".join(str(record["seed"]) for record in entry.records),
        "selection": entry.selection_rule,
        "unseen_pairs_in_training": entry.unseen_pairs,
        "side_information": entry.side_information,
        "recipe_changes": entry.changes,
        "without_augmentation": entry.unaugmented,
        "trained_parameters": entry.trained_parameters,
        "wall_seconds": entry.mean_cost("wall_seconds"),
        "peak_memory_bytes": round(entry.mean_cost("peak_memory_bytes")),
        "hardware": entry.hardware,
    }
    for twin in twins(entry) if mode == "standard" else ():
        gaps = dict(zip(METRICS, differences(entry, twin), strict=True))
        yield {"kind": "difference", **experiment, **gaps, "source": twin.source}


def _reported(figure: Reported) -> dict[str, Any]:
    cells = dict(zip(METRICS, figure.cells, strict=True))
    copied = ("dataset", "world", "backbone", "source", "note")
    return {
        "kind": "reported",
        "method": figure.method_id,
        "metric": "standard",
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

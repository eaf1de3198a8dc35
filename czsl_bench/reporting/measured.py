"""Lays out measured entries: datasets side by side, over a closed block and the open ones."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from czsl_bench.reporting.entries import Data, Entry, Setting, group_by
from czsl_bench.reporting.layout import (
    MISSING,
    Block,
    Cell,
    Mark,
    Result,
    Row,
    Table,
    paper_order,
    world_title,
)
from czsl_bench.reporting.records import METRICS

_DATASETS_PER_TABLE = 3  # as many as fit across a page


def measured_tables(entries: Sequence[Entry], mode: str) -> Iterator[Table]:
    """Yield the tables, those of random weights last."""
    names = _column_names({entry.ranking.data for entry in entries})
    place = {data: i for i, data in enumerate(names)}
    for setting, alike in sorted(group_by(entries, lambda e: e.ranking.setting).items()):
        by_data = group_by(alike, lambda entry: entry.ranking.data)
        datasets = sorted(by_data, key=place.__getitem__)
        for start in range(0, len(datasets), _DATASETS_PER_TABLE):
            shown = datasets[start : start + _DATASETS_PER_TABLE]
            members = [entry for data in shown for entry in by_data[data]]
            columns = [names[data] for data in shown]
            worlds = group_by(members, lambda e: (e.ranking.world, e.ranking.feasibility))
            blocks = [
                Block(key[0], world_title(*key), _rows(worlds[key], shown))
                for key in sorted(worlds)
            ]
            title, caption = _title(setting, columns), _caption(members, mode)
            yield Table("measured", title, caption, "n", columns, blocks)


def worlds_side_by_side(table: Table) -> Table:
    """Fold a table to one row for each method, where space is short."""
    names = [block.world for block in table.blocks]
    if len(set(names)) < len(names):  # several open blocks, which a column heading can't tell apart
        return table
    width = len(table.columns)
    joined: dict[tuple[str, tuple[Mark, ...]], list[Result | None]] = {}
    for i, block in enumerate(table.blocks):
        for row in block.rows:
            results = joined.setdefault((row.label, row.marks), [None] * (width * len(names)))
            results[i * width : (i + 1) * width] = row.results
    rows = [Row(*key, _seed_counts(results), results) for key, results in joined.items()]
    columns = [f"{name} {c}" if width > 1 else name for name in names for c in table.columns]
    title = ". ".join(block.title for block in table.blocks)
    return replace(table, columns=columns, blocks=[Block(", ".join(names), title, rows)])


def _column_names(datasets: set[Data]) -> dict[Data, str]:
    """Name the datasets in order, with the hashes that tell namesakes apart."""
    names, by_name = {}, group_by(sorted(datasets), lambda data: data.name)
    for name in paper_order(by_name):
        splits = Counter(data.split_hash for data in by_name[name])
        for data in by_name[name]:
            split = f" (split {data.split_hash})" * (len(splits) > 1)
            images = f" (images {data.content_hash})" * (splits[data.split_hash] > 1)
            names[data] = name + split + images
    return names


def _title(setting: Setting, columns: Sequence[str]) -> str:
    weights = " (RANDOM WEIGHTS)" * setting.random_weights
    return (
        f"Measured on {', '.join(columns)}: "
        f"{setting.backbone}{weights}, {setting.image_size} px, top-{setting.topk}"
    )


def _caption(entries: Sequence[Entry], mode: str) -> str:
    rules = group_by(entries, lambda entry: entry.selection_rule)
    usual, *others = sorted(rules, key=lambda rule: (-len(rules[rule]), rule))
    exceptions = "".join(
        f"; for {', '.join(sorted({entry.label for entry in rules[rule]}))}: {rule}"
        for rule in others
    )
    spread = "mean ± standard error of n seeds"
    if all(len(entry.records) == 1 for entry in entries):
        spread = "one seed each"
    return f"Test split, {mode} metrics in %, {spread}. Selection: {usual}{exceptions}."


def _rows(entries: Sequence[Entry], datasets: Sequence[Data]) -> list[Row]:
    """One row serves several datasets only where the same label and marks hold for each."""
    joined: dict[tuple[str, tuple[Mark, ...]], list[Result | None]] = {}
    for data, rivals in group_by(entries, lambda entry: entry.ranking.data).items():
        columns = [_ranked(rivals, metric) for metric in range(len(METRICS))]
        for entry, *cells in zip(rivals, *columns, strict=True):
            results = joined.setdefault((entry.label, _marks(entry)), [None] * len(datasets))
            results[datasets.index(data)] = Result(cells, entry)
    rows = [Row(*key, _seed_counts(results), results) for key, results in joined.items()]
    return sorted(rows, key=_by_auc)


def _by_auc(row: Row) -> tuple[list[float], str]:
    return [-r.entry.scores[-1].mean if r and r.entry else 1 for r in row.results], row.label


def _ranked(rivals: Sequence[Entry], metric: int) -> list[Cell]:
    """Rank the figures as printed, so that two which look equal share a place."""
    scores = [entry.scores[metric] for entry in rivals]
    digits = 2 if METRICS[metric] == "AUC" and max(score.mean for score in scores) < 10 else 1
    values = [f"{score.mean:.{digits}f}" for score in scores]
    best = sorted(values, key=float, reverse=True)[:2] if len(rivals) > 1 else []
    return [
        Cell(
            value,
            "" if score.error is None else f"{score.error:.{digits}f}",
            best.index(value) + 1 if value in best else 0,
        )
        for value, score in zip(values, scores, strict=True)
    ]


def _marks(entry: Entry) -> tuple[Mark, ...]:
    marks = (
        (entry.unseen_pairs, Mark("†", "knows the names of unseen pairs in training")),
        (entry.side_information, Mark("‡", f"side information: {entry.side_information}")),
        (entry.changes, Mark("§", f"recipe changed: {entry.changes}")),
        (entry.unaugmented, Mark("°", "trained without augmentation")),
    )
    return tuple(mark for applies, mark in marks if applies)


def _seed_counts(results: Sequence[Result | None]) -> str:
    counts = [str(len(r.entry.records)) if r and r.entry else MISSING for r in results]
    distinct = set(counts) - {MISSING}
    return distinct.pop() if len(distinct) == 1 else "/".join(counts)

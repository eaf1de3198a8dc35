"""Lays out measured entries: datasets side by side, over a closed block and the open ones."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from czsl_bench.records import METRICS
from czsl_bench.reporting.entries import Data, Entry, Score, group_by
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

_DATASETS_PER_TABLE = 3  # as many as fit across a page


def measured_tables(entries: Sequence[Entry], mode: str) -> Iterator[Table]:
    """Yield the tables, those of random weights last."""
    names = column_names({entry.ranking.data for entry in entries})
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
            title = f"Measured on {', '.join(columns)}: {', '.join(setting.phrases())}"
            about = caption(members, f"Test split, {mode} metrics")
            yield Table("measured", title, about, "n", columns, blocks)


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


def column_names(datasets: set[Data]) -> dict[Data, str]:
    """Name the datasets in order, with the hashes that tell namesakes apart."""
    names, by_name = {}, group_by(sorted(datasets), lambda data: data.name)
    for name in paper_order(by_name):
        splits = Counter(data.split_hash for data in by_name[name])
        for data in by_name[name]:
            split = f" (split {data.split_hash})" * (len(splits) > 1)
            images = f" (images {data.content_hash})" * (splits[data.split_hash] > 1)
            names[data] = name + split + images
    return names


def caption(entries: Sequence[Entry], what: str) -> str:
    rules = group_by(entries, lambda entry: entry.selection_rule)
    usual, *others = sorted(rules, key=lambda rule: (-len(rules[rule]), rule))
    exceptions = "".join(
        f"; for {', '.join(sorted({entry.label for entry in rules[rule]}))}: {rule}"
        for rule in others
    )
    spread = "mean ± standard error of n seeds"
    if all(len(entry.records) == 1 for entry in entries):
        spread = "one seed each"
    return f"{what} in %, {spread}. Selection: {usual}{exceptions}."


def _rows(entries: Sequence[Entry], datasets: Sequence[Data]) -> list[Row]:
    """One row serves several datasets only where the same label and marks hold for each."""
    joined: dict[tuple[str, tuple[Mark, ...]], list[Result | None]] = {}
    for data, rivals in group_by(entries, lambda entry: entry.ranking.data).items():
        columns = [_ranked(rivals, metric) for metric in range(len(METRICS))]
        for entry, *cells in zip(rivals, *columns, strict=True):
            results = joined.setdefault((entry.label, marks(entry)), [None] * len(datasets))
            results[datasets.index(data)] = Result(cells, entry)
    rows = [Row(*key, _seed_counts(results), results) for key, results in joined.items()]
    return sorted(rows, key=_by_auc)


def _by_auc(row: Row) -> tuple[list[float], str]:
    return [-r.entry.scores[-1].mean if r and r.entry else 1 for r in row.results], row.label


def figures(scores: Sequence[Score], metric: str) -> list[Cell]:
    """Write a column of one metric, with a second decimal where every AUC is small."""
    digits = 2 if metric == "AUC" and max(score.mean for score in scores) < 10 else 1
    return [
        Cell(f"{mean:.{digits}f}", "" if error is None else f"{error:.{digits}f}")
        for mean, error in scores
    ]


def _ranked(rivals: Sequence[Entry], metric: int) -> list[Cell]:
    """Rank the figures as printed, so that two which look equal share a place."""
    cells = figures([entry.scores[metric] for entry in rivals], METRICS[metric])
    best = sorted((c.value for c in cells), key=float, reverse=True)[:2] if len(cells) > 1 else []
    return [c._replace(place=best.index(c.value) + 1) if c.value in best else c for c in cells]


def marks(entry: Entry) -> tuple[Mark, ...]:
    known = (
        (entry.unseen_pairs, Mark("†", "knows the names of unseen pairs in training")),
        (entry.side_information, Mark("‡", f"side information: {entry.side_information}")),
        (entry.changes, Mark("§", f"recipe changed: {entry.changes}")),
        (entry.standard_split is False, Mark("≠", "not the standard split of this dataset")),
        (entry.unaugmented, Mark("°", "trained without augmentation")),
    )
    return tuple(mark for applies, mark in known if applies)


def _seed_counts(results: Sequence[Result | None]) -> str:
    counts = [str(len(r.entry.records)) if r and r.entry else MISSING for r in results]
    distinct = set(counts) - {MISSING}
    return distinct.pop() if len(distinct) == 1 else "/".join(counts)

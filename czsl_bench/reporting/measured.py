"""Lays out measured entries: datasets side by side, over a closed block and the open ones."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from czsl_bench.records import METRICS, World
from czsl_bench.reporting.entry import Entry, Score
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.layout import (
    Block,
    Cell,
    Result,
    Row,
    Table,
    join_columns,
    paper_order,
    without_lone_heading,
)
from czsl_bench.reporting.notes import block_title, caption, config_notes, marks, run_notes
from czsl_bench.reporting.ranking import Data, Ranking, Section
from czsl_bench.reporting.reported import DATASETS_PER_TABLE, quoted_row
from czsl_bench.reporting.selection import Selection

_SECTION_ORDER: list[str] = list(Section)


def measured_tables(selection: Selection) -> Iterator[Table]:
    """Yield the tables, those of random weights last."""
    entries, _, spec = selection
    names = column_names({entry.ranking.data for entry in entries}, spec.datasets)
    per_table = len(names) if spec.datasets or spec.rows else DATASETS_PER_TABLE
    for _, alike in sorted(group_by(entries, lambda e: e.ranking.setting).items()):
        by_data = group_by(alike, lambda entry: entry.ranking.data)
        datasets = [data for data in names if data in by_data]
        for start in range(0, len(datasets), per_table):
            shown = datasets[start : start + per_table]
            members = [entry for data in shown for entry in by_data[data]]
            yield _table(members, {data: names[data] for data in shown}, selection)


def _table(entries: Sequence[Entry], names: Mapping[Data, str], selection: Selection) -> Table:
    spec, setting = selection.spec, entries[0].ranking.setting
    by_ranking = group_by(entries, lambda entry: entry.ranking)
    by_world = group_by(entries, lambda entry: (entry.ranking.world, entry.ranking.feasibility))
    titles = {
        world: block_title(own, lambda entry: names[entry.ranking.data])
        for world, own in sorted(by_world.items())
    }

    def column(data: Data, world: tuple[World, str]) -> list[Row]:
        ranking = by_world[world][0].ranking._replace(data=data)
        return _column(by_ranking.get(ranking, []), ranking, selection)

    worlds = [name for name, _ in titles]
    # Two open blocks stay stacked, since a column's heading can't tell them apart.
    if spec.side_by_side and worlds == ["closed", "open"]:
        headings = [f"{w} {n}" if len(names) > 1 else w for w in worlds for n in names.values()]
        columns = [column(data, world) for world in titles for data in names]
        rows = _in_order(join_columns(columns, headings))
        blocks = [Block(", ".join(worlds), ". ".join(titles.values()), rows)]
    else:
        headings, blocks = list(names.values()), []
        for world, title in titles.items():
            rows = join_columns([column(data, world) for data in names], headings)
            blocks.append(Block(world[0], title, _in_order(rows)))

    title = f"Measured on {', '.join(names.values())}: {', '.join(setting.phrases())}"
    about = caption(entries, f"Test split, {entries[0].mode} metrics")
    if spec.caption or spec.bare:  # the notes must then say what was measured
        about = f"{title}. {about}"
        title = " ".join(spec.caption.split()) or title
    return Table(
        "measured",
        title,
        about,
        "n",
        headings,
        without_lone_heading(blocks),
        notes=[*config_notes(entries), *run_notes(entries)],
        checks=list(spec.checks),
        label=spec.label,
        bare=spec.bare,
    )


def column_names(datasets: set[Data], headings: Mapping[str, str] | None = None) -> dict[Data, str]:
    """Name the datasets in order, with the hashes that tell namesakes apart."""
    names, by_name = {}, group_by(sorted(datasets), lambda data: data.name)
    for name, heading in (headings or {name: name for name in paper_order(by_name)}).items():
        namesakes = by_name.get(name, [])
        splits = Counter(data.split_hash for data in namesakes)
        for data in namesakes:
            names[data] = heading
            if len(splits) > 1:
                names[data] += f" (split {data.split_hash})"
            if splits[data.split_hash] > 1:
                names[data] += f" (images {data.images_hash})"
    return names


def _column(entries: Sequence[Entry], ranking: Ranking, selection: Selection) -> list[Row]:
    """Return one ranking as rows of one result each."""
    cells = dict(zip(entries, score_cells([entry.scores for entry in entries]), strict=True))
    ranked = (entry for entry in entries if entry.ranked)
    for rivals in group_by(ranked, lambda entry: entry.section).values():
        _award_places([cells[entry] for entry in rivals])
    rows = [
        Row(e.label, marks(e), str(len(e.seeds)), [Result(cells[e], e)], e.section, e.display)
        for e in entries
    ]
    return rows + [quoted_row(figure) for figure in selection.quotes.get(ranking, ())]


def _award_places(rivals: Sequence[list[Cell]]) -> None:
    """Rank the figures as printed, so that two which look equal share a place."""
    if len(rivals) < 2:
        return
    for metric in range(len(METRICS)):
        best = sorted((cells[metric].value for cells in rivals), key=float, reverse=True)[:2]
        for cells in rivals:
            if cells[metric].value in best:
                cells[metric] = cells[metric]._replace(place=best.index(cells[metric].value) + 1)


def _in_order(rows: Sequence[Row]) -> list[Row]:
    """Order by section, then as a table file says, then by AUC with the unranked rows last."""

    def key(row: Row) -> tuple[int, int, list[float], str]:
        entries = [result.entry if result else None for result in row.results]
        aucs = [-entry.scores[-1].mean if entry and entry.ranked else 1 for entry in entries]
        label = "" if row.section == Section.QUOTED else row.label  # these keep their file's order
        return row.display.position, _SECTION_ORDER.index(row.section), aucs, label

    sections = group_by(sorted(rows, key=key), lambda row: row.section)
    return [row for own in sections.values() for row in own]


def figures(scores: Sequence[Score], metric: str) -> list[Cell]:
    """Write a column of one metric, with a second decimal where every AUC is small."""
    digits = 2 if metric == "AUC" and all(score.mean < 10 for score in scores) else 1
    return [
        Cell(f"{mean:.{digits}f}", "" if error is None else f"{error:.{digits}f}")
        for mean, error in scores
    ]


def score_cells(rows: Sequence[Sequence[Score]]) -> list[list[Cell]]:
    """Write rows of S, U, H and AUC."""
    columns = [figures([row[i] for row in rows], name) for i, name in enumerate(METRICS)]
    return [list(cells) for cells in zip(*columns, strict=True)]

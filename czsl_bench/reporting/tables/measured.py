"""Lays out measured summaries: datasets side by side, over a closed block and the open ones."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from czsl_bench.records import METRICS, World
from czsl_bench.reporting.board import Board
from czsl_bench.reporting.cells import Cell, score_cells
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.ranking import Data, Ranking, Section
from czsl_bench.reporting.summary import Summary
from czsl_bench.reporting.tables.columns import HEADINGS, column_notes, with_columns
from czsl_bench.reporting.tables.layout import (
    Block,
    Mark,
    Result,
    Row,
    Table,
    join_columns,
    paper_order,
    without_lone_heading,
)
from czsl_bench.reporting.tables.notes import (
    block_title,
    caption,
    config_notes,
    run_notes,
    shared_marks,
    summary_row,
)
from czsl_bench.reporting.tables.quoted import DATASETS_PER_TABLE, quoted_row

_SECTION_ORDER: list[str] = list(Section)


def measured_tables(board: Board) -> Iterator[Table]:
    """Yield the tables, those of random weights last."""
    summaries, _, spec = board
    names = column_names(summaries, spec.datasets)
    per_table = len(names) if spec.datasets or spec.rows else DATASETS_PER_TABLE
    for _, alike in sorted(group_by(summaries, lambda s: s.ranking.conditions).items()):
        by_data = group_by(alike, lambda summary: summary.ranking.data)
        datasets = [data for data in names if data in by_data]
        for start in range(0, len(datasets), per_table):
            shown = datasets[start : start + per_table]
            members = [summary for data in shown for summary in by_data[data]]
            yield _table(members, {data: names[data] for data in shown}, board)


def _table(summaries: Sequence[Summary], names: Mapping[Data, str], board: Board) -> Table:
    spec, conditions = board.spec, summaries[0].ranking.conditions
    shared = shared_marks(summaries)
    by_ranking = group_by(summaries, lambda summary: summary.ranking)
    by_world = group_by(
        summaries, lambda summary: (summary.ranking.world, summary.ranking.feasibility)
    )
    titles = {world: block_title(own, names) for world, own in sorted(by_world.items())}

    worlds = [name for name, _ in titles]
    # Two open blocks stay stacked, since a column's heading can't tell them apart.
    side_by_side = spec.side_by_side and worlds == ["closed", "open"]
    counted = by_world["closed", ""] if side_by_side else summaries  # a row has one GFLOPs cell

    def column(data: Data, world: tuple[World, str]) -> list[Row]:
        ranking = by_world[world][0].ranking._replace(data=data)
        rows = _column(by_ranking.get(ranking, []), ranking, board, shared)
        counted_in = "closed" if side_by_side else ranking.world
        return [with_columns(row, spec.columns, conditions, counted_in) for row in rows]

    if side_by_side:
        headings = [f"{w} {n}" if len(names) > 1 else w for w in worlds for n in names.values()]
        columns = [column(data, world) for world in titles for data in names]
        rows = _in_order(join_columns(columns, headings))
        blocks = [Block(", ".join(worlds), ". ".join(titles.values()), rows)]
    else:
        headings, blocks = list(names.values()), []
        for world, title in titles.items():
            rows = join_columns([column(data, world) for data in names], headings)
            blocks.append(Block(world[0], title, _in_order(rows)))

    title = f"Measured on {', '.join(names.values())}: {', '.join(conditions.phrases())}"
    about = caption(summaries, f"Test split, {summaries[0].mode} metrics")
    if spec.caption or spec.bare:  # the notes must then say what was measured
        about = f"{title}. {about}"
        title = " ".join(spec.caption.split()) or title
    return Table(
        "measured",
        title,
        about,
        [*(HEADINGS[name] for name in spec.columns), "n"],
        headings,
        without_lone_heading(blocks),
        notes=[
            *shared.values(),
            *config_notes(summaries),
            *run_notes(summaries),
            *column_notes(counted, spec.columns),
        ],
        checks=list(spec.checks),
        label=spec.label,
        bare=spec.bare,
    )


def column_names(
    summaries: Iterable[Summary], headings: Mapping[str, str] | None = None
) -> dict[Data, str]:
    """Name the datasets in order, with the hashes that tell namesakes apart."""
    datasets = sorted({summary.ranking.data for summary in summaries})
    names, by_name = {}, group_by(datasets, lambda data: data.name)
    for name, heading in (headings or {name: name for name in paper_order(by_name)}).items():
        namesakes = by_name.get(name, [])
        splits = {data.split_hash for data in namesakes}
        alike = Counter((data.split_hash, bool(data.copy)) for data in namesakes)
        for data in namesakes:
            names[data] = f"{heading} (old copy)" if data.copy else heading
            if len(splits) > 1:
                names[data] += f" (split {data.split_hash})"
            if alike[data.split_hash, bool(data.copy)] > 1:
                names[data] += f" (images {data.images_hash})"
    return names


def _column(
    summaries: Sequence[Summary], ranking: Ranking, board: Board, shared: Collection[Mark]
) -> list[Row]:
    """Return one ranking as rows of one result each."""
    cells = dict(
        zip(summaries, score_cells([summary.scores for summary in summaries]), strict=True)
    )
    ranked = (summary for summary in summaries if summary.ranked)
    for rivals in group_by(ranked, lambda summary: summary.section).values():
        _award_places([cells[summary] for summary in rivals])
    rows = [summary_row(s, [Result(cells[s], s)], shared) for s in summaries]
    return [*rows, *map(quoted_row, board.quotes.get(ranking, ()))]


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
        summaries = [result.summary if result else None for result in row.results]
        aucs = [
            -summary.scores[-1].mean if summary and summary.ranked else 1 for summary in summaries
        ]
        label = row.label if any(summaries) else ""  # quoted rows keep their file's order
        return row.display.position, _SECTION_ORDER.index(row.section), aucs, label

    sections = group_by(sorted(rows, key=key), lambda row: row.section)
    return [row for own in sections.values() for row in own]

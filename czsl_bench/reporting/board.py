"""Picks the summaries and quoted figures that --methods, --datasets and a table file ask for."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from czsl_bench.errors import ConfigError
from czsl_bench.registry import name_key
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.papers.match import (
    beside,
    canonical_backbone,
    has_paper_recipe,
    official_name,
)
from czsl_bench.reporting.papers.read import Quote, read_quotes
from czsl_bench.reporting.ranking import Ranking
from czsl_bench.reporting.rows import (
    display_of,
    is_named,
    named_rows,
    require_checked_keys,
    require_recorded,
)
from czsl_bench.reporting.spec import LEADERBOARD, TableSpec
from czsl_bench.reporting.summary import Summary, best_on_validation

log = logging.getLogger("czsl_bench")

_WHAT_A_QUOTE_NEEDS = (
    "A quoted row needs the same dataset, with no flaw or other split, and the same world, top-k "
    "and amount of training images. It also needs the same backbone and image size, unless the "
    "table has `columns: [backbone]`."
)


class Board(NamedTuple):
    """What the tables of one `TableSpec` show."""

    summaries: Sequence[Summary]
    quotes: dict[Ranking, list[Quote]]
    spec: TableSpec


def select_each(
    summaries: Sequence[Summary], specs: Sequence[TableSpec], methods: Sequence[str] = ()
) -> list[Board]:
    """Return the board of each spec, but a fallback's only if those before it are empty."""
    boards: list[Board] = []
    for spec in specs:
        if not (spec.fallback and any(board.summaries for board in boards)):
            boards.append(select(summaries, spec, read_quotes(spec.quote), methods))
    return boards


def select(
    summaries: Sequence[Summary],
    spec: TableSpec = LEADERBOARD,
    quotes: Sequence[Quote] = (),
    methods: Sequence[str] = (),
) -> Board:
    """Apply `spec`, and keep only the measured rows of `methods` if any are given."""
    if quotes and any(summary.mode != "standard" for summary in summaries):
        raise ConfigError(
            "Papers print the standard metrics, so no quoted row can stand beside exact ones. "
            "Leave out --metric exact, or the quoted files."
        )
    if quotes and spec.published == "only":
        raise ConfigError("A table with `published: only` has no quoted rows. Leave one out.")
    recorded = {summary.method for summary in summaries}
    if not spec.optional:
        unquoted = [name for name in methods if not any(is_named(q, name) for q in quotes)]
        require_recorded("method", unquoted, recorded)
        require_recorded("dataset", spec.datasets, {s.ranking.data.name for s in summaries})
    shown = [summary for summary in summaries if _in_scope(summary, spec)]
    if summaries and not shown and not spec.optional:
        recipe = "paper recipe, " if spec.published == "only" else ""
        raise ConfigError(
            f"No record has the table's {recipe}datasets, worlds and backbone together. "
            f"The records are of: {_tasks(summaries)}. Correct the table file."
        )
    if spec.rows:
        shown, quotes = named_rows(shown, quotes, spec)
    elif spec.checks:
        shown = [replace(s, display=display_of(spec, None, s.settings)) for s in shown]
        quotes = [quote._replace(display=display_of(spec, None, {})) for quote in quotes]
    if shown:
        require_checked_keys(spec, shown)
    if methods:
        shown = [summary for summary in shown if summary.method in methods]
    if summaries and not shown and not spec.optional:
        raise ConfigError(
            "No measured row is left, and quoted rows stand only beside measured ones. "
            "Name a method that has records on these datasets."
        )
    return Board(choose_configs(shown), _place(quotes, shown, spec), spec)


def choose_configs(summaries: Sequence[Summary]) -> list[Summary]:
    """Leave one ranked summary of each method in each section, so that test scores choose none."""
    rankable = (summary for summary in summaries if not summary.label_order)
    chosen_from = {}
    for rivals in group_by(
        rankable, lambda s: (s.ranking, s.section, s.method, s.external)
    ).values():
        if best := best_on_validation(rivals):
            chosen_from[best] = sum(summary.chosen_from for summary in rivals)
    return [
        replace(s, ranked=s in chosen_from, chosen_from=chosen_from.get(s, s.chosen_from))
        for s in summaries
    ]


def _in_scope(summary: Summary, spec: TableSpec) -> bool:
    conditions, data, world, _ = summary.ranking
    if spec.datasets and data.name not in spec.datasets:
        return False
    if spec.published == "only" and (data.copy or not has_paper_recipe(summary)):
        return False
    if spec.worlds and world not in spec.worlds:
        return False
    backbone = canonical_backbone(conditions.backbone)
    return not spec.backbone or backbone == canonical_backbone(spec.backbone)


def _place(
    quotes: Sequence[Quote], summaries: Sequence[Summary], spec: TableSpec
) -> dict[Ranking, list[Quote]]:
    """Return the quoted figures that may stand in each ranking."""
    examples = {summary.ranking: summary for summary in summaries}
    placed: dict[Ranking, list[Quote]] = {ranking: [] for ranking in examples}
    unplaced, shown_rows = [], set()
    for quote in quotes:
        fitting = {r: beside(quote, s, "backbone" in spec.columns) for r, s in examples.items()}
        for ranking, shown in fitting.items():
            if shown:
                placed[ranking].append(shown)
                shown_rows.add((quote.method, quote.display.position))
        if not any(fitting.values()):
            unplaced.append(quote)

    # A figure of another dataset or world is no surprise, unless its row is then not shown.
    lost = [quote for quote in unplaced if (quote.method, quote.display.position) not in shown_rows]
    columns = {(name_key(official_name(r.data.name)), r.world) for r in examples}
    gaps = [quote for quote in unplaced if (name_key(quote.dataset), quote.world) in columns]
    left_out = list(dict.fromkeys(lost + gaps))
    if not (summaries and left_out):
        return placed
    first = left_out[0]
    reason = (
        f"{first.method} on {first.dataset}, {first.world} world, with {first.backbone}. "
        f"{_WHAT_A_QUOTE_NEEDS} Measured: {_tasks(summaries)}."
    )
    if lost and spec.rows and not spec.optional:
        row = first.display.position + 1
        raise ConfigError(f"The table's row {row} fits no measured task. It quotes {reason}")
    log.warning(
        "Quoted rows that fit no measured task are left out: %d, first %s", len(left_out), reason
    )
    return placed


def _tasks(summaries: Sequence[Summary]) -> str:
    rankings = {summary.ranking for summary in summaries}
    tasks = {f"{r.data.name} with {', '.join(r.conditions.phrases())}" for r in rankings}
    return "; ".join(sorted(tasks))

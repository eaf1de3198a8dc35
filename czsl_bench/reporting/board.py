"""Picks the summaries and quoted figures that --methods, --datasets and a table file ask for."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

from czsl_bench.errors import ConfigError, did_you_mean
from czsl_bench.registry import name_key
from czsl_bench.reporting.cells import MISSING
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.papers.match import (
    beside,
    canonical_backbone,
    has_paper_recipe,
    method_id,
)
from czsl_bench.reporting.papers.read import Quote, read_quotes
from czsl_bench.reporting.ranking import Ranking
from czsl_bench.reporting.spec import LEADERBOARD, RowSpec, TableSpec
from czsl_bench.reporting.summary import MASK_KEYS, Display, Summary, assignment

log = logging.getLogger("czsl_bench")

_OFF: tuple[object, ...] = (False, None, "", "none", [])  # and 0, which equals False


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
    recorded = {summary.method for summary in summaries}
    if not spec.optional:
        unquoted = [name for name in methods if not any(_is_named(q, name) for q in quotes)]
        _require_recorded("method", unquoted, recorded)
        _require_recorded("dataset", spec.datasets, {s.ranking.data.name for s in summaries})
    shown = [summary for summary in summaries if _in_scope(summary, spec)]
    if summaries and not shown and not spec.optional:
        recipe = "paper recipe, " if spec.published == "only" else ""
        raise ConfigError(
            f"No record has the table's {recipe}datasets, worlds and backbone together. "
            f"The records are of: {_tasks(summaries)}. Correct the table file."
        )
    if spec.rows:
        shown, quotes = _named_rows(shown, quotes, spec)
    elif spec.checks:
        shown = [replace(s, display=_display(spec, None, s.settings)) for s in shown]
        quotes = [quote._replace(display=_display(spec, None, {})) for quote in quotes]
    if shown:
        _require_checked_keys(spec, shown)
    if methods:
        shown = [summary for summary in shown if summary.method in methods]
    if summaries and not shown and not spec.optional:
        raise ConfigError(
            "No measured row is left, and quoted rows stand only beside measured ones. "
            "Name a method that has records on these datasets."
        )
    _warn_of_mixed_code(shown)
    return Board(choose_configs(shown), _place(quotes, shown), spec)


def _best_on_validation(summaries: Sequence[Summary]) -> Summary | None:
    """Return the summary with the best mean validation AUC, the first of equals.

    Return None if there is a choice to make and a summary lacks validation scores.
    """
    if len(summaries) == 1:
        return summaries[0]
    aucs = [summary.validation[-1].mean for summary in summaries if summary.validation]
    return summaries[aucs.index(max(aucs))] if len(aucs) == len(summaries) else None


def choose_configs(summaries: Sequence[Summary]) -> list[Summary]:
    """Leave one ranked summary of each method in each section, so that test scores choose none."""
    rankable = (summary for summary in summaries if not summary.label_order)
    chosen_from = {}
    for rivals in group_by(
        rankable, lambda s: (s.ranking, s.section, s.method, s.external)
    ).values():
        if best := _best_on_validation(rivals):
            chosen_from[best] = sum(summary.chosen_from for summary in rivals)
    return [
        replace(s, ranked=s in chosen_from, chosen_from=chosen_from.get(s, s.chosen_from))
        for s in summaries
    ]


def _warn_of_mixed_code(summaries: Iterable[Summary]) -> None:
    mixed = (summary for summary in summaries if len(summary.code_hashes) > 1)
    for name in sorted({f"{summary.label} on {summary.ranking.data.name}" for summary in mixed}):
        log.warning("The seeds of %s ran on different versions of the method's code.", name)


def _require_recorded(what: str, names: Iterable[str], recorded: set[str]) -> None:
    for name in names:
        if name not in recorded:
            raise ConfigError(
                f"No record is of the {what} {name!r}.{did_you_mean(name, recorded)} "
                f"Choose among: {', '.join(sorted(recorded))}."
            )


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


def _is_named(quote: Quote, name: str) -> bool:
    return name_key(name) in (name_key(quote.method), name_key(method_id(quote)))


def _named_rows(
    summaries: Sequence[Summary], quotes: Sequence[Quote], spec: TableSpec
) -> tuple[list[Summary], list[Quote]]:
    by_method = group_by(summaries, lambda summary: summary.method)
    measured: list[Summary] = []
    quoted: list[Quote] = []
    for position, row in enumerate(spec.rows):
        own_quotes = [q for q in quotes if _is_named(q, row.method) and row.source in q.source]
        has_records = row.method in by_method
        if row.quoted or row.source or (row.quoted is None and own_quotes and not has_records):
            if not own_quotes:
                names = sorted({quote.method for quote in quotes})
                source = f" from {row.source!r}" if row.source else ""
                raise ConfigError(
                    f"The table's row {position + 1} quotes {row.method!r}{source}, which no file "
                    f"of --quote holds. The quoted methods are: {', '.join(names) or 'none'}."
                )
            display = _display(spec, position, {})
            quoted += [quote._replace(display=display) for quote in own_quotes]
        elif has_records or not spec.optional:
            _require_recorded("method", [row.method], set(by_method))
            measured += _summaries_of_row(by_method[row.method], spec, position)
    if quotes and not quoted:
        log.warning("The table's rows name no quoted method. Add rows with `quoted: true`.")
    return measured, quoted


def _summaries_of_row(
    summaries: Sequence[Summary], spec: TableSpec, position: int
) -> list[Summary]:
    """Return, for each ranking, the summary of one method that a row of the table file names."""
    row = spec.rows[position]
    same_method = [other for other in spec.rows if other.method == row.method]
    varied = {key for other in same_method for key in other.overrides or ()}
    matches = [summary for summary in summaries if _matches(summary, row, varied)]
    if not matches and not spec.optional:
        recorded = sorted({_overrides_text(summary.overrides) for summary in summaries})
        raise ConfigError(
            f"No record fits the table's row {position + 1}: {row.method} with "
            f"{_overrides_text(row.overrides or {})}. Its records have: {'; '.join(recorded[:10])}."
            " Correct the row's overrides or version, or make that run."
        )

    found = []
    for rivals in group_by(matches, lambda s: (s.ranking, s.section, s.external)).values():
        if row.overrides is not None:
            rivals = _without_further_overrides(rivals, row.overrides) or rivals
        best = _best_on_validation(rivals)
        if best is None:
            raise ConfigError(
                f"The table's row {position + 1} fits {len(rivals)} settings of {row.method}, and "
                "validation scores to choose by are missing. Name one with `overrides`."
            )
        display = _display(spec, position, best.settings)
        display = display._replace(name=row.name or _usual_name(row, spec))
        found.append(replace(best, display=display, chosen_from=len(rivals)))
    return found


def _usual_name(row: RowSpec, spec: TableSpec) -> str:
    """Name a row alike on every dataset, whatever validation chose on each."""
    parts = [f"version {row.version}"] if row.version else []
    if row.overrides and not spec.checks:
        parts.append(_overrides_text(row.overrides))
    return f"{row.method} ({', '.join(parts)})" if parts else row.method


def _without_further_overrides(summaries: Sequence[Summary], named: Iterable[str]) -> list[Summary]:
    """Return the summaries that override only the named keys, and those that all of them do."""
    allowed = set(named) | set.intersection(*(set(summary.changes) for summary in summaries))
    return [summary for summary in summaries if summary.changes.keys() <= allowed]


def _matches(summary: Summary, row: RowSpec, varied: set[str]) -> bool:
    """A key that only the method's other rows name must be as the recipe has it."""
    ignored = MASK_KEYS if summary.ranking.world == "closed" else ()
    wanted = {key: value for key, value in (row.overrides or {}).items() if key not in ignored}
    if row.version not in (None, summary.runs[0].method_version):
        return False
    if varied.difference(wanted, ignored) & summary.overrides.keys():
        return False
    settings = summary.settings
    return all(key in settings and _equals(settings[key], wanted[key]) for key in wanted)


def _equals(recorded: Any, wanted: Any) -> bool:
    """A record names a file as NAME@HASH, and a row may give its path."""
    if isinstance(recorded, str) and isinstance(wanted, str):
        return recorded == wanted or recorded.startswith(f"{PurePath(wanted).name}@")
    return bool(recorded == wanted)


def _overrides_text(overrides: dict[str, Any]) -> str:
    return ", ".join(assignment(key, overrides[key]) for key in sorted(overrides)) or "no overrides"


def _display(spec: TableSpec, position: int | None, settings: dict[str, Any]) -> Display:
    row = RowSpec(method="") if position is None else spec.rows[position]
    checks, checked_keys = [], []
    for heading, key in spec.checks.items():
        is_on = row.checks.get(heading)
        if key is not None and key in settings:
            recorded = settings[key] not in _OFF
            if is_on not in (None, recorded):
                raise ConfigError(
                    f"A row of {row.method} sets the check {heading!r} to {str(is_on).lower()}, "
                    f"but its records have {assignment(key, settings[key])}. Correct the row."
                )
            is_on = recorded
            if isinstance(settings[key], bool) or not recorded:  # a ✓ does not tell a rank of 8
                checked_keys.append(key)
        checks.append({True: "✓", False: "✗", None: MISSING}[is_on])
    cite = ",".join(row.cite)
    return Display(row.name, position or 0, cite, tuple(checks), tuple(checked_keys))


def _require_checked_keys(spec: TableSpec, summaries: Sequence[Summary]) -> None:
    for heading, key in spec.checks.items():
        if key and not any(key in summary.settings for summary in summaries):
            known = {each for summary in summaries for each in summary.settings}
            raise ConfigError(
                f"The column {heading!r} shows {key}, which no row has."
                f"{did_you_mean(key, known)} Correct the table's `checks`."
            )


def _place(quotes: Sequence[Quote], summaries: Sequence[Summary]) -> dict[Ranking, list[Quote]]:
    """Return the quoted figures that may stand in each ranking."""
    examples = {summary.ranking: summary for summary in summaries}
    placed: dict[Ranking, list[Quote]] = {ranking: [] for ranking in examples}
    unplaced = []
    for quote in quotes:
        fitting = {r: shown for r, summary in examples.items() if (shown := beside(quote, summary))}
        for ranking, shown in fitting.items():
            placed[ranking].append(shown)
        if not fitting:
            unplaced.append(quote)

    # A figure of another dataset or world is no surprise, unless its method is then not shown.
    methods = {figure.method for figures in placed.values() for figure in figures}
    columns = {(name_key(ranking.data.name), ranking.world) for ranking in examples}
    left_out = [
        quote
        for quote in unplaced
        if quote.method not in methods or (name_key(quote.dataset), quote.world) in columns
    ]
    if summaries and left_out:
        first = left_out[0]
        log.warning(
            "Quoted rows that fit no measured task are left out: %d, first %s on %s, %s world, "
            "with %s. A row needs the same dataset, with no flaw or other split, and the same "
            "world, backbone, image size, top-k and train.fraction. Measured: %s.",
            len(left_out),
            first.method,
            first.dataset,
            first.world,
            first.backbone,
            _tasks(summaries),
        )
    return placed


def _tasks(summaries: Sequence[Summary]) -> str:
    rankings = {summary.ranking for summary in summaries}
    tasks = {f"{r.data.name} with {', '.join(r.conditions.phrases())}" for r in rankings}
    return "; ".join(sorted(tasks))

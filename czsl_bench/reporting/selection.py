"""Picks the entries and quoted figures that --methods, --datasets and a table file ask for."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

from czsl_bench.errors import ConfigError, did_you_mean
from czsl_bench.registry import name_key
from czsl_bench.reporting.configs import assignment
from czsl_bench.reporting.entries import best_on_validation, choose_configs
from czsl_bench.reporting.entry import Display, Entry
from czsl_bench.reporting.figures import Reported
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.layout import MISSING
from czsl_bench.reporting.published import beside, canonical_backbone, method_id
from czsl_bench.reporting.ranking import Ranking
from czsl_bench.reporting.table_file import RowSpec, TableSpec

log = logging.getLogger("czsl_bench")

_OFF: tuple[object, ...] = (False, None, "", "none", [])  # and 0, which equals False


class Selection(NamedTuple):
    """What the tables of one `TableSpec` show."""

    entries: Sequence[Entry]
    quotes: dict[Ranking, list[Reported]]
    spec: TableSpec


def select(
    entries: Sequence[Entry],
    spec: TableSpec | None = None,
    quotes: Sequence[Reported] = (),
    methods: Sequence[str] = (),
) -> Selection:
    """Apply `spec`, and keep only the measured rows of `methods` if any are given."""
    spec = spec or TableSpec()
    recorded = {entry.method for entry in entries}
    if not spec.optional:
        unquoted = [name for name in methods if not any(_is_named(q, name) for q in quotes)]
        _require_recorded("method", unquoted, recorded)
        _require_recorded("dataset", spec.datasets, {e.ranking.data.name for e in entries})
    shown = [entry for entry in entries if _in_scope(entry, spec)]
    if entries and not shown and not spec.optional:
        raise ConfigError(
            "No record has the table's datasets, worlds and backbone together. "
            f"The records are of: {_tasks(entries)}. Correct the table file."
        )
    if spec.rows:
        shown, quotes = _named_rows(shown, quotes, spec)
    elif spec.checks:
        shown = [replace(e, display=_display(spec, None, e.settings)) for e in shown]
        quotes = [quote._replace(display=_display(spec, None, {})) for quote in quotes]
    if shown:
        _require_checked_keys(spec, shown)
    if methods:
        shown = [entry for entry in shown if entry.method in methods]
    if entries and not shown and not spec.optional:
        raise ConfigError(
            "No measured row is left, and quoted rows stand only beside measured ones. "
            "Name a method that has records on these datasets."
        )
    return Selection(choose_configs(shown), _place(quotes, shown), spec)


def _require_recorded(what: str, names: Iterable[str], recorded: set[str]) -> None:
    for name in names:
        if name not in recorded:
            raise ConfigError(
                f"No record is of the {what} {name!r}.{did_you_mean(name, recorded)} "
                f"Choose among: {', '.join(sorted(recorded))}."
            )


def _in_scope(entry: Entry, spec: TableSpec) -> bool:
    setting, data, world, _ = entry.ranking
    if spec.datasets and data.name not in spec.datasets:
        return False
    if spec.worlds and world not in spec.worlds:
        return False
    backbone = canonical_backbone(setting.backbone)
    return not spec.backbone or backbone == canonical_backbone(spec.backbone)


def _is_named(quote: Reported, name: str) -> bool:
    return name_key(name) in (name_key(quote.method), name_key(method_id(quote)))


def _named_rows(
    entries: Sequence[Entry], quotes: Sequence[Reported], spec: TableSpec
) -> tuple[list[Entry], list[Reported]]:
    by_method = group_by(entries, lambda entry: entry.method)
    measured: list[Entry] = []
    quoted: list[Reported] = []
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
            measured += _entries_of_row(by_method[row.method], spec, position)
    if quotes and not quoted:
        log.warning("The table's rows name no quoted method. Add rows with `quoted: true`.")
    return measured, quoted


def _entries_of_row(entries: Sequence[Entry], spec: TableSpec, position: int) -> list[Entry]:
    """Return, for each ranking, the entry of one method that a row of the table file names."""
    row = spec.rows[position]
    same_method = [other for other in spec.rows if other.method == row.method]
    varied = {key for other in same_method for key in other.overrides or ()}
    matches = [entry for entry in entries if _matches(entry, row, varied)]
    if not matches and not spec.optional:
        recorded = sorted({_overrides_text(entry.overrides) for entry in entries})
        raise ConfigError(
            f"No record fits the table's row {position + 1}: {row.method} with "
            f"{_overrides_text(row.overrides or {})}. Its records have: {'; '.join(recorded[:10])}."
            " Correct the row's overrides or version, or make that run."
        )

    found = []
    for rivals in group_by(matches, lambda e: (e.ranking, e.section, e.external)).values():
        if row.overrides is not None:
            rivals = _without_further_overrides(rivals, row.overrides) or rivals
        best = best_on_validation(rivals)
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


def _without_further_overrides(entries: Sequence[Entry], named: Iterable[str]) -> list[Entry]:
    """Return the entries that override only the named keys, and those that all of them do."""
    allowed = set(named) | set.intersection(*(set(entry.changes) for entry in entries))
    return [entry for entry in entries if entry.changes.keys() <= allowed]


def _matches(entry: Entry, row: RowSpec, varied: set[str]) -> bool:
    """A key that only the method's other rows name must be as the recipe has it."""
    wanted = row.overrides or {}
    if row.version not in (None, entry.runs[0].method_version):
        return False
    if (varied - wanted.keys()) & entry.overrides.keys():
        return False
    settings = entry.settings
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


def _require_checked_keys(spec: TableSpec, entries: Sequence[Entry]) -> None:
    for heading, key in spec.checks.items():
        if key and not any(key in entry.settings for entry in entries):
            known = {each for entry in entries for each in entry.settings}
            raise ConfigError(
                f"The column {heading!r} shows {key}, which no row has."
                f"{did_you_mean(key, known)} Correct the table's `checks`."
            )


def _place(quotes: Sequence[Reported], entries: Sequence[Entry]) -> dict[Ranking, list[Reported]]:
    """Return the quoted figures that may stand in each ranking."""
    examples = {entry.ranking: entry for entry in entries}
    placed: dict[Ranking, list[Reported]] = {ranking: [] for ranking in examples}
    unplaced = []
    for quote in quotes:
        fitting = {r: shown for r, entry in examples.items() if (shown := beside(quote, entry))}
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
    if entries and left_out:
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
            _tasks(entries),
        )
    return placed


def _tasks(entries: Sequence[Entry]) -> str:
    rankings = {entry.ranking for entry in entries}
    tasks = {f"{r.data.name} with {', '.join(r.setting.phrases())}" for r in rankings}
    return "; ".join(sorted(tasks))

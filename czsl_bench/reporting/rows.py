"""Finds the summaries and quoted figures that the rows of a table file name."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from czsl_bench.errors import ConfigError, did_you_mean
from czsl_bench.registry import name_key
from czsl_bench.reporting.cells import MISSING
from czsl_bench.reporting.groups import group_by, in_all
from czsl_bench.reporting.papers.match import method_id
from czsl_bench.reporting.papers.read import Quote
from czsl_bench.reporting.spec import RowSpec, TableSpec
from czsl_bench.reporting.summary import MASK_KEYS, Display, Summary, assignment, best_on_validation

log = logging.getLogger("czsl_bench")

_OFF: tuple[object, ...] = (False, None, "", "none", [])  # and 0, which equals False


def require_recorded(what: str, names: Iterable[str], recorded: set[str]) -> None:
    for name in names:
        if name not in recorded:
            raise ConfigError(
                f"No record is of the {what} {name!r}.{did_you_mean(name, recorded)} "
                f"Choose among: {', '.join(sorted(recorded))}."
            )


def is_named(quote: Quote, name: str) -> bool:
    return name_key(name) in (name_key(quote.method), name_key(method_id(quote)))


def named_rows(
    summaries: Sequence[Summary], quotes: Sequence[Quote], spec: TableSpec
) -> tuple[list[Summary], list[Quote]]:
    by_method = group_by(summaries, lambda summary: summary.method)
    measured: list[Summary] = []
    quoted: list[Quote] = []
    for position, row in enumerate(spec.rows):
        own_quotes = [q for q in quotes if is_named(q, row.method) and row.source in q.source]
        has_records = row.method in by_method
        if row.quoted or row.source or (row.quoted is None and own_quotes and not has_records):
            if not own_quotes:
                names = sorted({quote.method for quote in quotes})
                source = f" from {row.source!r}" if row.source else ""
                raise ConfigError(
                    f"The table's row {position + 1} quotes {row.method!r}{source}, which no file "
                    f"of --quote holds. The quoted methods are: {', '.join(names) or 'none'}."
                )
            display = display_of(spec, position, {})
            quoted += [quote._replace(display=display) for quote in own_quotes]
        elif has_records or not spec.optional:
            require_recorded("method", [row.method], set(by_method))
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
    candidates = []
    for own in group_by(summaries, lambda s: (s.ranking, s.section, s.external)).values():
        matches = [summary for summary in own if _matches(summary, row, varied)]
        if matches and row.overrides is not None:
            matches = _without_further_overrides(matches, row.overrides, own)
        if matches:
            candidates.append(matches)
    if not candidates and not spec.optional:
        recorded = sorted({_overrides_text(summary.overrides) for summary in summaries})
        raise ConfigError(
            f"No record fits the table's row {position + 1}: {row.method} with "
            f"{_overrides_text(row.overrides or {})}. Its records have: {'; '.join(recorded[:10])}."
            " Correct the row's overrides or version, or make that run."
        )

    found = []
    for rivals in candidates:
        best = best_on_validation(rivals)
        if best is None:
            raise ConfigError(
                f"The table's row {position + 1} fits {len(rivals)} settings of {row.method}, and "
                "validation scores to choose by are missing. Name one with `overrides`."
            )
        display = display_of(spec, position, best.settings)
        display = display._replace(name=row.name or _usual_name(row, spec))
        found.append(replace(best, display=display, chosen_from=len(rivals)))
    return found


def _usual_name(row: RowSpec, spec: TableSpec) -> str:
    """Name a row alike on every dataset, whatever validation chose on each."""
    parts = [f"version {row.version}"] if row.version else []
    if row.overrides and not spec.checks:
        parts.append(_overrides_text(row.overrides))
    return f"{row.method} ({', '.join(parts)})" if parts else row.method


def _without_further_overrides(
    matches: Sequence[Summary], named: Iterable[str], every: Sequence[Summary]
) -> list[Summary]:
    """Keep the matches that override nothing but the named keys and what all runs share.

    `every` holds all the method's summaries in this ranking. If no match is left, the values that
    a search chose are allowed too.
    """
    allowed = set(named)
    allowed |= {key for key in _shared_changes(matches) if not key.startswith("method.")}
    if len(every) > 1:  # a part that is switched off in all of them is still an ablation
        allowed |= {key for key, value in _shared_changes(every).items() if value not in _OFF}
    plain = [summary for summary in matches if summary.changes.keys() <= allowed]
    tuned = [(key, s.settings.get(key)) for s in every for key in s.tuned_keys]
    return plain or [
        summary
        for summary in matches
        if all(key in allowed or (key, value) in tuned for key, value in summary.changes.items())
    ]


def _shared_changes(summaries: Sequence[Summary]) -> dict[str, Any]:
    return dict(in_all(summary.changes.items() for summary in summaries))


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


def display_of(spec: TableSpec, position: int | None, settings: dict[str, Any]) -> Display:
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
    return Display(row.name, position or 0, cite, row.latex, tuple(checks), tuple(checked_keys))


def require_checked_keys(spec: TableSpec, summaries: Sequence[Summary]) -> None:
    for heading, key in spec.checks.items():
        if key and not any(key in summary.settings for summary in summaries):
            known = {each for summary in summaries for each in summary.settings}
            raise ConfigError(
                f"The column {heading!r} shows {key}, which no row has."
                f"{did_you_mean(key, known)} Correct the table's `checks`."
            )

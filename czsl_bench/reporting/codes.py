"""Chooses among the versions of a method's code that the records hold."""

import logging
from collections.abc import Sequence

from czsl_bench.errors import ConfigError
from czsl_bench.records import Record
from czsl_bench.reporting.groups import group_by

log = logging.getLogger("czsl_bench")


def of_chosen_code(
    found: Sequence[tuple[str, Record]], prefixes: Sequence[str] = ()
) -> list[tuple[str, Record]]:
    """Keep each method's runs of the codes that `prefixes` name, or else of its newest code."""
    recorded = sorted({run.code for _, run in found if run.code})
    asked = {_code_named(prefix, recorded) for prefix in prefixes}
    kept = []
    for own in group_by(found, lambda each: _method_of(each[1])).values():
        newest = max((run for _, run in own), key=lambda run: run.code_order)
        codes = {run.code for _, run in own}
        shown = codes & asked or {newest.code}
        kept += [(source, run) for source, run in own if run.code in shown]
        if not codes & asked and (others := sorted(map(str, codes - shown))):
            log.info(
                "Showing %s with its newest code, %s. `leaderboard --code` shows another: %s.",
                newest.method,
                newest.code,
                ", ".join(others),
            )
    return kept


def _method_of(run: Record) -> tuple[str, int, str, bool]:
    return run.method, run.method_version, run.backbone, run.external


def _code_named(prefix: str, recorded: Sequence[str]) -> str:
    fitting = [code for code in recorded if code.startswith(prefix)]
    if len(fitting) != 1:
        raise ConfigError(
            f"--code {prefix} fits {len(fitting)} of the records' codes. "
            f"Choose among: {', '.join(fitting or recorded)}."
        )
    return fitting[0]

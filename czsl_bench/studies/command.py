"""Runs a study, and makes its table and plot."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from czsl_bench.config import listed, parse_overrides
from czsl_bench.errors import ConfigError, RunsFailed
from czsl_bench.files import output_path, user_path, write_text
from czsl_bench.processes import is_first
from czsl_bench.registry import Registry
from czsl_bench.reporting.formats.latex import latex
from czsl_bench.reporting.formats.markdown import markdown
from czsl_bench.reporting.leaderboard import render
from czsl_bench.reporting.plots import PLOT_SUFFIXES
from czsl_bench.reporting.trials import Trial, make_trials, trial_tables, variant_name
from czsl_bench.studies.definition import Study, read_study
from czsl_bench.training.grid import Grid
from czsl_bench.training.plan import RunPlan

log = logging.getLogger("czsl_bench")


@dataclass(frozen=True)
class StudyResult:
    records: list[dict[str, Any]]  # as `run` returns them
    trials: list[Trial]  # each variant's seeds in each world; `chosen` marks validation's winner
    table: str  # markdown
    file: Path | None  # what was written


def study(
    name: str | Path,
    *,
    methods: str | Iterable[str] | None = None,
    datasets: str | Path | Iterable[str | Path] | None = None,
    backbone: str | Iterable[str] | None = None,
    seeds: int | str | Iterable[int] | None = None,
    worlds: str | Iterable[str] | None = None,
    output: str | Path | None = None,
    data_root: str | Path | None = None,
    out: str | Path = "results",
    overrides: Sequence[str] | Mapping[str, Any] = (),
    force: bool = False,
    dry_run: bool = False,
    allow_flaws: bool = False,
    registry: Registry | None = None,
    launcher: str | None = None,
    job: Sequence[str] | Mapping[str, Any] = (),
) -> StudyResult:
    """Run a shipped study, or the one in a YAML file. The first five options replace its own.

    `output` is a file for the table (.md, .tex) or for a sweep's plot, which otherwise goes to
    OUT/NAME.png. The other options are `run`'s. If any run fails, no winner is named.
    """
    spec = read_study(name)
    target = _target(spec, output, out)
    settings = _settings(spec, backbone, parse_overrides(overrides))
    grid = Grid(data_root, out, allow_flaws, registry, launcher, job)
    given = (methods, spec.methods), (datasets, spec.datasets), (seeds, spec.seeds)
    methods_, datasets_, seeds_ = (own if value is None else value for value, own in given)
    worlds = listed("worlds", spec.worlds if worlds is None else worlds)

    planned: list[tuple[str, RunPlan]] = []
    several = len({tower for _, tower, _ in settings}) > 1
    for label, tower, changes in settings:
        plans = grid.planner.plan(methods_, datasets_, tower, seeds_, worlds, changes)
        shown = ", ".join(filter(None, [variant_name(label, spec.axis), tower if several else ""]))
        planned += [(label, replace(plan, variant=shown)) for plan in plans]
    distinct = list({plan.folder: plan for _, plan in planned}.values())
    try:
        records = grid.execute(distinct, force, dry_run)
    except RunsFailed:
        log.warning("The study's own table waits until every run has finished.")
        raise
    if dry_run:
        previews = [{"variant": p.variant, **r} for p, r in zip(distinct, records, strict=True)]
        return StudyResult(previews, [], "", None)

    by_folder = {plan.folder: record for plan, record in zip(distinct, records, strict=True)}
    trials = make_trials([(label, by_folder[plan.folder]) for label, plan in planned], worlds)
    # A study that varies nothing but the method is a leaderboard.
    varied = bool(spec.variants) or several
    tables = trial_tables(spec.title, trials, spec.axis) if varied else None
    table = markdown(tables) if tables else render(records)
    if target and is_first():
        if target.suffix.lower() in PLOT_SUFFIXES:
            from czsl_bench.reporting.plots.sweep import draw_sweep

            draw_sweep(trials, str(spec.axis), target)
        elif target.suffix.lower() == ".tex":
            write_text(target, latex(tables) if tables else render(records, "latex"))
        else:
            write_text(target, table)
        log.info("Wrote %s.", target)
    return StudyResult(records, trials, table, target)


def _target(spec: Study, output: str | Path | None, out: str | Path) -> Path | None:
    if output is None:
        return user_path(out) / f"{spec.name}.png" if spec.axis else None
    return output_path(output, (".md", ".tex", *(PLOT_SUFFIXES if spec.axis else ())))


def _settings(
    spec: Study, backbone: str | Iterable[str] | None, overrides: dict[str, Any]
) -> list[tuple[str, str | None, dict[str, Any]]]:
    """Return each variant's label, backbone and overrides. The user's words beat the file's."""
    varied = {key for changes in spec.variants.values() for key in changes}
    if fixed := sorted(varied & set(overrides)):
        raise ConfigError(
            f"The study varies {fixed[0]}, so an override can't fix it. "
            "Leave it out, or copy the study's file and change that."
        )
    common = dict(spec.overrides)
    backbone = backbone or overrides.get("backbone.name")
    if backbone:
        common.pop("backbone.name", None)
    towers = listed("backbone", backbone) if backbone else spec.backbones or [None]
    return [
        (label, tower, common | overrides | changes)
        for tower in towers
        for label, changes in (spec.variants or {"": {}}).items()
    ]

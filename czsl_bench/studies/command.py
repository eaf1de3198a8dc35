"""Runs a study, and makes its table and plot."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from czsl_bench.config import Overrides, parse_overrides, parse_seeds
from czsl_bench.errors import ConfigError, RunsFailed
from czsl_bench.records import Record
from czsl_bench.registry import Registry
from czsl_bench.reporting.formats import format_of, write_tables
from czsl_bench.reporting.leaderboard import render
from czsl_bench.reporting.plots import PLOT_SUFFIXES
from czsl_bench.reporting.tables.variants import (
    VariantResult,
    variant_name,
    variant_results,
    variant_tables,
)
from czsl_bench.runs.grid import Grid
from czsl_bench.runs.plan import RunPlan
from czsl_bench.runtime.environment import is_main_process
from czsl_bench.runtime.files import output_path, user_path, write_text
from czsl_bench.studies.definition import Study, read_study

log = logging.getLogger("czsl_bench")


@dataclass(frozen=True)
class StudyResult:
    records: list[dict[str, Any]]  # as `run` returns them, each with its place in the `study`
    trials: list[VariantResult]  # by variant and world; `chosen` marks validation's winner
    table: str  # markdown
    files: list[Path]  # what was written


def study(
    name: str | Path,
    *,
    methods: str | Iterable[str] | None = None,
    datasets: str | Path | Iterable[str | Path] | None = None,
    backbone: str | Iterable[str] | None = None,
    recipe: str | None = None,
    seeds: int | str | Iterable[int] | None = None,
    worlds: str | Iterable[str] | None = None,
    output: str | Path | None = None,
    data_root: str | Path | None = None,
    out: str | Path = "results",
    overrides: Overrides = (),
    force: bool = False,
    same_code: bool = False,
    dry_run: bool = False,
    allow_flaws: bool = False,
    registry: Registry | None = None,
    launcher: str | None = None,
    job: Overrides = (),
) -> StudyResult:
    """Run a shipped study, or the one in a YAML file. The first six options replace its own.

    `output` is a file for the table (.md, .tex) or for a sweep's plot, which otherwise goes to
    OUT/NAME.png. The other options are `run`'s. If any run fails, no winner is named.
    """
    given, stem = parse_overrides(overrides), Path(name).stem
    spec = read_study(name).replaced(
        given,
        methods=methods,
        datasets=datasets,
        backbones=backbone,
        recipe=recipe,
        seeds=seeds,
        worlds=worlds,
    )
    files = _files(spec, stem, output, out)
    if fixed := sorted(given.keys() & {key for each in spec.changes.values() for key in each}):
        raise ConfigError(
            f"The study varies {fixed[0]}, so an override can't fix it. "
            "Leave it out, or copy the study's file and change that."
        )
    grid = Grid(data_root, out, allow_flaws, registry, launcher, job, same_code)

    planned: list[tuple[str, RunPlan]] = []
    seed_list, several = parse_seeds(spec.seeds), len(set(spec.backbones)) > 1
    variants = {k: v for k, v in (spec.changes or {"": {}}).items() if spec.methods_of(k)}
    if not variants:
        raise ConfigError("No variant of the study is for these methods. Leave --methods out.")
    for tower, label in product(spec.backbones or [""], variants):
        methods, settings = spec.methods_of(label), spec.overrides | variants[label]
        plans = grid.planner.plan(
            methods, spec.datasets, tower, seed_list, spec.worlds, settings, spec.recipe
        )
        shown = ", ".join(filter(None, [variant_name(label, spec.axis), tower if several else ""]))
        for plan in plans:
            _require_keys(variants[label], plan)
            planned.append((label, replace(plan, variant=shown)))
    distinct = list({plan.folder: plan for _, plan in planned}.values())
    try:
        records = grid.execute(distinct, force, dry_run)
    except RunsFailed:
        log.warning("The study's own table waits until every run has finished.")
        raise
    if dry_run:
        previews = [{"variant": p.variant, **r} for p, r in zip(distinct, records, strict=True)]
        return StudyResult(previews, [], "", [])

    runs = [Record.model_validate(record) for record in records]
    by_folder = {plan.folder: run for plan, run in zip(distinct, runs, strict=True)}
    labelled = [(label, by_folder[plan.folder]) for label, plan in planned]
    results = variant_results(labelled, distinct[0].worlds)
    # A study that varies nothing but the method is a leaderboard.
    varied = bool(spec.changes) or several
    tables = variant_tables(spec.title or stem, results, spec.axis) if varied else None
    text = partial(write_tables, tables) if tables else partial(render, records)
    for file in files if is_main_process() else ():
        if file.suffix.lower() in PLOT_SUFFIXES:
            from czsl_bench.reporting.plots.sweep import draw_sweep

            draw_sweep(results, str(spec.axis), file)
        else:
            write_text(file, text(format_of(file)))
        log.info("Wrote %s.", file)
    placed = [
        {**record, "study": _places(run, results)}
        for record, run in zip(records, runs, strict=True)
    ]
    return StudyResult(placed, results, text("markdown"), files)


def _files(spec: Study, stem: str, output: str | Path | None, out: str | Path) -> list[Path]:
    suffixes = (".md", ".tex", *(PLOT_SUFFIXES if spec.axis else ()))
    files = [] if output is None else [output_path(output, suffixes)]
    if spec.axis and not any(file.suffix.lower() in PLOT_SUFFIXES for file in files):
        files.append(user_path(out) / f"{stem}.png")
    return files


def _places(run: Record, results: Sequence[VariantResult]) -> list[dict[str, Any]]:
    """Return the variant and world of each result that a run is part of."""
    return [
        {"variant": result.variant, "world": result.summary.ranking.world, "chosen": result.chosen}
        for result in results
        if result.summary.holds(run)
    ]


def _require_keys(changes: dict[str, Any], plan: RunPlan) -> None:
    """Refuse a variant whose key the method lacks: the run would ignore it and keep the label."""
    if lacking := [key for key in changes if key not in plan.overrides]:
        raise ConfigError(
            f"The study varies {lacking[0]}, which {plan.method.spec.name} does not have. "
            "Leave that method out, and run it apart with `czsl-bench run`."
        )

"""`run`: a grid of methods, datasets and seeds. It is safe to repeat."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from czsl_bench.config import (
    WORLDS,
    Overrides,
    listed,
    parse_seeds,
    parse_worlds,
    require_core_values,
)
from czsl_bench.data.lookup import refuse_huge_open_world
from czsl_bench.errors import ConfigError
from czsl_bench.recipes import require_known_recipe
from czsl_bench.registry import Methods, Registry
from czsl_bench.runtime.memory import collection_paused


def run(
    methods: Methods,
    datasets: str | Path | Iterable[str | Path] = "demo",
    *,
    backbone: str | None = None,
    recipe: str | None = None,
    seeds: int | str | Iterable[int] = 0,
    worlds: str | Iterable[str] = WORLDS,
    data_root: str | Path | None = None,
    out: str | Path = "results",
    overrides: Overrides = (),
    force: bool = False,
    same_code: bool = False,
    dry_run: bool = False,
    estimate: bool = False,
    allow_flaws: bool = False,
    registry: Registry | None = None,
    launcher: str | None = None,
    job: Overrides = (),
) -> list[dict[str, Any]]:
    """Train and score each method; return the result records, each with its `run_dir`.

    A method is a registered name, a subclass of `Method` or a `MethodSpec`.
    `recipe` is "paper", "short" or "general"; by default, the dataset chooses.
    A finished run is returned as it is and an interrupted one resumes, unless `force` is set.
    Edited code trains anew, unless `same_code` says that the edit moves no score.
    If some runs fail the others still finish, and `RunsFailed` then holds their records.
    With `dry_run` nothing runs, and each item has the run's `status`, `steps` and `settings`.
    `estimate` times a few batches on this machine instead, and adds `seconds`, `disk_bytes`,
    `memory_bytes` and the `published` figures to each item.
    With `allow_flaws`, unusable or leaked images in a dataset only warn.
    With a `launcher`, "slurm" or "local", each run is a submitit job with the parameters `job`.
    """
    # Importing torch takes seconds, so what can be refused without it is refused first.
    names, registry = (registry or Registry()).with_methods(methods)
    if backbone:
        registry.get("backbones", backbone)
    require_known_recipe(recipe)
    if estimate and launcher:
        raise ConfigError("--estimate times this machine. Run it on a node, without --launcher.")
    seed_list, world_list = parse_seeds(seeds), parse_worlds(worlds)
    require_core_values(overrides)
    if "open" in world_list and datasets and isinstance(datasets, str | Path):
        for name in listed("datasets", datasets):
            refuse_huge_open_world(name, data_root, registry)

    with collection_paused():
        from czsl_bench.runs.grid import Grid

    grid = Grid(data_root, out, allow_flaws, registry, launcher, job, same_code)
    plans = grid.planner.plan(names, datasets, backbone, seed_list, world_list, overrides, recipe)
    if estimate:
        from czsl_bench.runs.estimate.estimator import estimate_runs

        return estimate_runs(plans, force)
    return grid.execute(plans, force, dry_run)

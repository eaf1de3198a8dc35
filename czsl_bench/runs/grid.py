"""Runs a grid of methods, datasets and seeds. It is safe to repeat."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from czsl_bench.config import WORLDS, Overrides
from czsl_bench.errors import ConfigError, RunsFailed
from czsl_bench.registry import Registry
from czsl_bench.runs.folder import RunFolder
from czsl_bench.runs.launch.launcher import Launcher, make_launcher
from czsl_bench.runs.one_run import attempt, preview
from czsl_bench.runs.plan import Planner, RunPlan
from czsl_bench.runtime.distributed import init_processes
from czsl_bench.runtime.environment import is_main_process

log = logging.getLogger("czsl_bench")


def run(
    methods: str | Iterable[str],
    datasets: str | Path | Iterable[str | Path] = "demo",
    *,
    backbone: str | None = None,
    seeds: int | str | Iterable[int] = 0,
    worlds: str | Iterable[str] = WORLDS,
    data_root: str | Path | None = None,
    out: str | Path = "results",
    overrides: Overrides = (),
    force: bool = False,
    dry_run: bool = False,
    allow_flaws: bool = False,
    registry: Registry | None = None,
    launcher: str | None = None,
    job: Overrides = (),
) -> list[dict[str, Any]]:
    """Train and score each method; return the result records, each with its `run_dir`.

    A finished run is returned as it is and an interrupted one resumes, unless `force` is set.
    If some runs fail the others still finish, and `RunsFailed` then holds their records.
    With `dry_run` nothing runs, and each item says what would happen, as its `status`.
    With `allow_flaws`, unusable or leaked images in a dataset only warn.
    With a `launcher`, "slurm" or "local", each run is a submitit job with the parameters `job`.
    """
    grid = Grid(data_root, out, allow_flaws, registry, launcher, job)
    plans = grid.planner.plan(methods, datasets, backbone, seeds, worlds, overrides)
    return grid.execute(plans, force, dry_run)


class Grid:
    """Where the runs of one command are planned and done: in this process, or as jobs."""

    def __init__(
        self,
        data_root: str | Path | None,
        out: str | Path,
        allow_flaws: bool,
        registry: Registry | None,
        launcher: str | None,
        job: Overrides,
    ) -> None:
        self.launcher: Launcher | None = make_launcher(launcher, job)
        if self.launcher and registry:
            raise ConfigError("A job can't be given a registry. Install your plugin instead.")
        self.planner = Planner(registry or Registry(), data_root, out, allow_flaws)
        if self.launcher:
            self.planner.hardware = self.launcher.hardware

    def execute(self, plans: Sequence[RunPlan], force: bool, dry_run: bool) -> list[dict[str, Any]]:
        """Return the record, or the preview, of each plan in turn."""
        if dry_run:
            return [preview(plan, force) for plan in plans]
        if (
            force and is_main_process()
        ):  # all at once, so that no old result outlives an interruption
            for plan in plans:
                RunFolder(plan).force()
        outcomes = (
            self.launcher.run(plans, self.planner) if self.launcher else self._run_here(plans)
        )
        records, failures = [], []
        for number, (plan, outcome) in enumerate(zip(plans, outcomes, strict=True), start=1):
            if isinstance(outcome, Exception):
                failures.append((plan.label, outcome))
                if number < len(plans):
                    log.warning("%s failed; going on with the rest.", plan.label)
            else:
                records.append({**outcome, "run_dir": str(plan.folder.resolve())})
        if failures:
            raise RunsFailed(records, failures)
        return records

    def _run_here(self, plans: Sequence[RunPlan]) -> Iterator[dict[str, Any] | Exception]:
        processes = init_processes([plan.compute.device for plan in plans])
        own = [(plan.config_hash, plan.seed, plan.worlds, plan.code_hash) for plan in plans]
        if any(other != own for other in processes.all_gather(own)):
            raise ConfigError(
                "The processes disagree on what to run. Give every machine the same command, "
                "code and data and, if their hardware differs, set precision."
            )
        for number, plan in enumerate(plans, start=1):
            log.info("[%d/%d] %s", number, len(plans), plan.label)
            yield attempt(plan, self.planner.registry, processes)

"""Plans the runs of one command, and does them in this process or as jobs."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from czsl_bench.config import Overrides
from czsl_bench.errors import ConfigError, RunsFailed
from czsl_bench.records import Record
from czsl_bench.registry import Registry
from czsl_bench.runs.code.edits import keep_declared, note_return
from czsl_bench.runs.launch.launcher import make_launcher
from czsl_bench.runs.one_run import attempt, preview
from czsl_bench.runs.plan import Planner, RunPlan, this_machine
from czsl_bench.runs.shared_pass import with_shared_depths
from czsl_bench.runtime.distributed import init_processes
from czsl_bench.runtime.environment import is_main_process

log = logging.getLogger("czsl_bench")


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
        same_code: bool = False,
    ) -> None:
        self.launcher = make_launcher(launcher, job)
        if self.launcher and registry and registry.has_extras:
            raise ConfigError(
                "A job can't be given a registry or a class. Install your plugin instead."
            )
        hardware = self.launcher.hardware if self.launcher else this_machine
        registry = registry or Registry()
        self.planner = Planner(registry, data_root, out, allow_flaws, hardware, same_code)

    def execute(self, plans: Sequence[RunPlan], force: bool, dry_run: bool) -> list[dict[str, Any]]:
        """Return the record, or the preview, of each plan in turn."""
        if dry_run:
            return [preview(plan, force) for plan in plans]
        self.keep_same_code(plans)
        if force and is_main_process():
            for plan in plans:  # all at once, so that no old result outlives an interruption
                plan.folder.force()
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
                records.append(outcome.as_dict() | {"run_dir": str(plan.folder.path.resolve())})
        if failures:
            raise RunsFailed(records, failures)
        return records

    def keep_same_code(self, plans: Sequence[RunPlan]) -> None:
        """Note in the results folder which code runs, and what `--same-code` said of it."""
        distinct = {(plan.method.spec.name, plan.identity.backbone): plan for plan in plans}
        for (method, backbone), plan in distinct.items() if is_main_process() else ():
            keep_declared(plan.out, method, plan.code)
            note_return(plan.out, method, backbone, plan.code)

    def _run_here(self, plans: Sequence[RunPlan]) -> Iterator[Record | Exception]:
        processes = init_processes([plan.compute.device for plan in plans])
        own = [(plan.folder.path.name, plan.worlds, plan.code.digest) for plan in plans]
        if any(other != own for other in processes.all_gather(own)):
            raise ConfigError(
                "The processes disagree on what to run. Give every machine the same command, "
                "code and data and, if their hardware differs, set precision."
            )
        for number, plan in enumerate(with_shared_depths(plans), start=1):
            log.info(
                "[%d/%d] %s, with the %s recipe", number, len(plans), plan.label, plan.recipe.kind
            )
            yield attempt(plan, processes)

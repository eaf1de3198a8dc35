"""The callable that submitit runs inside each job."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from czsl_bench.config import Config
from czsl_bench.errors import BenchError, ConfigError
from czsl_bench.records import Record
from czsl_bench.registry import Registry
from czsl_bench.runs.one_run import attempt
from czsl_bench.runs.plan import Planner
from czsl_bench.runtime.distributed import init_processes
from czsl_bench.runtime.environment import is_distributed
from czsl_bench.runtime.hardware import Compute, choose_compute

log = logging.getLogger("czsl_bench")

JobResult = Record | Exception


@dataclass(frozen=True)
class Job:
    """One run's arguments, from which the job plans the run again on its own machine."""

    arguments: Mapping[str, Any]  # of `Planner.plan`
    data_root: str | Path | None
    out: Path
    allow_flaws: bool
    precision: str  # fixed at submission, so that the run's hash is the same on every node
    folder: Path
    environment: Mapping[str, str]

    def __call__(self) -> JobResult:
        import submitit

        os.environ.update(self.environment)
        if submitit.JobEnvironment().num_tasks > 1:
            submitit.helpers.TorchDistributedEnvironment().export(
                set_cuda_visible_devices=False, overwrite=True
            )
        _log_progress()
        planner = Planner(Registry(), self.data_root, self.out, self.allow_flaws, self._hardware)
        try:
            (plan,) = planner.plan(**self.arguments)
            if plan.folder.path != self.folder:
                raise ConfigError(
                    "Its code, data or recipe changed after submission. Submit it again."
                )
            processes = init_processes([plan.compute.device])
        except BenchError as error:
            if is_distributed():
                raise  # a non-zero exit ends the other tasks, which may be waiting for this one
            return error
        return attempt(plan, processes)

    def checkpoint(self) -> Any:
        """Have submitit requeue the job unchanged. The run resumes from its own folder."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)

    def _hardware(self, config: Config) -> Compute:
        return choose_compute(config.device, self.precision, config.memory_gb)


def _log_progress() -> None:
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)

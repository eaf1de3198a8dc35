"""Submits the unfinished runs of a grid, and collects their results."""

import logging
import os
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from czsl_bench.config import Config, Overrides, require_choice
from czsl_bench.errors import BenchError, ConfigError, ResourceError, require_extra
from czsl_bench.runs.launch.job import Job, JobResult
from czsl_bench.runs.launch.parameters import MINUTES, completed, gpus_per_node, read_parameters
from czsl_bench.runs.launch.waiting import end_local_job, wait_for_results
from czsl_bench.runs.one_run import finished_record
from czsl_bench.runs.plan import Planner, RunPlan
from czsl_bench.runtime.environment import is_distributed
from czsl_bench.runtime.files import writing_to
from czsl_bench.runtime.hardware import Compute, choose_compute

log = logging.getLogger("czsl_bench")

_MAX_REQUEUES = 50


@dataclass(frozen=True)
class Launcher:
    name: str
    parameters: Mapping[str, Any]  # for submitit's `update_parameters`

    def hardware(self, config: Config) -> Compute:
        """Return the hardware to plan for. Under Slurm the jobs run on other machines."""
        if self.name == "local":
            device = config.device if self._gpus(config) or not torch.cuda.is_available() else "cpu"
            return choose_compute(device, config.precision, config.memory_gb)
        usual = "bfloat16" if self._gpus(config) else "float32"
        return Compute(precision=usual if config.precision == "auto" else config.precision)

    def _gpus(self, config: Config) -> int:
        here = self.name == "slurm" or torch.cuda.is_available()
        return gpus_per_node(self.parameters, int(here and config.device != "cpu"))

    def run(self, plans: Sequence[RunPlan], planner: Planner) -> Iterator[JobResult]:
        """Submit the unfinished runs, and yield every run's result in order."""
        known = [_finished(plan) for plan in plans]
        left = [plan for plan, result in zip(plans, known, strict=True) if result is None]
        submitted = self._submit(left, planner)
        for number, (plan, result) in enumerate(zip(plans, known, strict=True), start=1):
            if result is None:
                job = next(submitted)
                log.info(
                    "[%d/%d] %s: waiting for job %s.", number, len(plans), plan.label, job.job_id
                )
                result = self._result(job)
            yield result

    def _submit(self, plans: Sequence[RunPlan], planner: Planner) -> Iterator[Any]:
        jobs = [self._job(plan, planner) for plan in plans]
        if self.name == "local":  # the local executor would start every job of an array at once
            for plan, job in zip(plans, jobs, strict=True):
                yield self._executor([plan]).submit(job)
            return
        from submitit.core.utils import FailedJobError

        executor = self._executor(plans)
        try:
            array = executor.submit_array(jobs)
        except FailedJobError as error:
            raise ResourceError(
                f"Slurm refused the jobs: {str(error).strip()}\nCorrect what they ask for with "
                "--job KEY=VALUE. Each takes a GPU, unless device=cpu."
            ) from error
        log.info(
            "Submitted the unfinished runs (%d), with their logs in %s. "
            "They go on if this command stops; `scancel %s` ends them.",
            len(jobs),
            executor.folder,
            array[0].job_id.partition("_")[0],
        )
        yield from array

    def _executor(self, plans: Sequence[RunPlan]) -> Any:
        import submitit

        # Job ids are reused. A new folder keeps an old job's result from being read as a new one's.
        folder = plans[0].out / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        gpus = max(self._gpus(plan.config) for plan in plans)
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
        requeues = {f"{self.name}_max_num_timeout": _MAX_REQUEUES}
        executor = submitit.AutoExecutor(folder, cluster=self.name, **requeues)
        try:
            executor.update_parameters(**completed(self.name, self.parameters, gpus))
        except (NameError, TypeError, ValueError, AssertionError) as error:
            raise ConfigError(f"submitit refuses a --job parameter: {error}") from error
        return executor

    def _job(self, plan: RunPlan, planner: Planner) -> Job:
        # submitit's local executor would replace the user's choice of GPUs with the first ones.
        chosen = self.name == "local" and self._gpus(plan.config)
        kept = {k: os.environ[k] for k in ["CUDA_VISIBLE_DEVICES"] if chosen and k in os.environ}
        return Job(
            arguments=plan.arguments(),
            data_root=planner.data_root,
            out=plan.out,
            allow_flaws=planner.allow_flaws,
            precision=plan.compute.precision,
            folder=plan.folder.path,
            environment=kept,
        )

    def _result(self, job: Any) -> JobResult:
        from submitit.core.utils import FailedJobError, UncompletedJobError

        ended = False
        try:
            if ended := wait_for_results(job, self.name):
                return job.results()[0]
        except (FailedJobError, UncompletedJobError):
            pass
        finally:
            if self.name == "local" and not ended:
                end_local_job(job)
        return ResourceError(
            f"Job {job.job_id} ended without a result, as when it is cancelled or runs out of "
            f"memory. See {job.paths.stderr}, then repeat the command, without --force, to go on."
        )


def make_launcher(name: str | None, job: Overrides) -> Launcher | None:
    """Return the launcher that the user asked for, if any."""
    parameters = read_parameters(job)
    if name is None:
        if parameters:
            raise ConfigError("--job sets a launcher's parameters. Add --launcher slurm or local.")
        return None
    require_choice("launcher", name, MINUTES)
    require_extra("submitit", "slurm", f"--launcher {name}")
    if is_distributed():
        raise ConfigError(
            "Each process would submit the runs again. Start --launcher without torchrun, "
            "and give each run several GPUs with --job gpus_per_node=N."
        )
    if name == "slurm" and not all(map(shutil.which, ("sbatch", "squeue", "srun"))):
        raise ConfigError(
            "Slurm's sbatch, squeue and srun are not on the PATH. "
            "Run this on the cluster's login node, or use --launcher local."
        )
    return Launcher(name, parameters)


def _finished(plan: RunPlan) -> JobResult | None:
    try:
        return finished_record(plan)
    except BenchError as error:
        return error

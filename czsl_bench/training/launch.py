"""Hands runs to submitit: as a Slurm job array, or as local jobs that go the same way."""

import logging
import os
import shutil
import subprocess
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import torch

from czsl_bench.config import Config, parse_overrides, require, require_choice
from czsl_bench.errors import BenchError, ConfigError, ResourceError, require_extra
from czsl_bench.files import write_text, writing_to
from czsl_bench.hardware import Compute, choose_compute
from czsl_bench.processes import started_together
from czsl_bench.registry import Registry
from czsl_bench.team import join_team
from czsl_bench.training.folder import RunFolder
from czsl_bench.training.one_run import attempt, finished_record
from czsl_bench.training.plan import Planner, RunPlan

log = logging.getLogger("czsl_bench")

# A job that reaches its limit is requeued, and resumes.
_MINUTES = {"slurm": 240, "local": 365 * 24 * 60}
_MOST_REQUEUES = 50
_ASK_EVERY = 30  # seconds
_OTHER_GPU_KEYS = {"slurm_gres", "slurm_gpus_per_node", "slurm_gpus_per_task"}

Outcome = dict[str, Any] | Exception


@dataclass(frozen=True)
class Job:
    """One run, as the little that it takes to plan it again on another machine."""

    method: str
    dataset: str | Path
    seed: int
    worlds: tuple[str, ...]
    overrides: Mapping[str, Any]
    data_root: str | Path | None
    out: Path
    allow_flaws: bool
    precision: str  # settled on submission, so that a requeued job is the same run on any node
    folder: Path
    force: bool
    environment: Mapping[str, str]
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self) -> Outcome:
        import submitit

        os.environ.update(self.environment)
        if submitit.JobEnvironment().num_tasks > 1:
            submitit.helpers.TorchDistributedEnvironment().export(
                set_cuda_visible_devices=False, overwrite=True
            )
        _log_progress()
        planner = Planner(Registry(), self.data_root, self.out, self.allow_flaws, self._hardware)
        try:
            (plan,) = planner.plan(
                [self.method], [self.dataset], None, self.seed, self.worlds, self.overrides
            )
            if plan.folder != self.folder:
                raise ConfigError("Its data or recipe changed after submission. Submit it again.")
            team = join_team([plan.compute.device])
            if self.force and team.leads:
                self._start_over_once(plan)
        except BenchError as error:
            if started_together():
                raise  # the scheduler must stop the others, which may be waiting for this one
            return error
        return attempt(plan, planner.registry, team, self.force, go_on=True)

    def checkpoint(self) -> Any:
        """Have submitit requeue the job as it is; its progress is in the run's folder."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)

    def _hardware(self, config: Config) -> Compute:
        return choose_compute(config.device, self.precision, config.memory_gb)

    def _start_over_once(self, plan: RunPlan) -> None:
        folder, mark = RunFolder(plan), _logs(self.out) / f"{self.token}.started"
        with folder.locked():
            if not mark.exists():
                folder.discard_unfinished()
                write_text(mark, "")


@dataclass(frozen=True)
class Launcher:
    name: str
    parameters: Mapping[str, Any]  # for submitit's `update_parameters`

    def hardware(self, config: Config) -> Compute:
        """Plan for the jobs' hardware, which under Slurm is not this machine's."""
        if self.name == "local":
            device = config.device if self._gpus(config) or not torch.cuda.is_available() else "cpu"
            return choose_compute(device, config.precision, config.memory_gb)
        usual = "bfloat16" if self._gpus(config) else "float32"
        return Compute(precision=usual if config.precision == "auto" else config.precision)

    def _gpus(self, config: Config) -> int:
        here = self.name == "slurm" or torch.cuda.is_available()
        return self.parameters.get("gpus_per_node", int(here and config.device != "cpu"))

    def run(self, plans: Sequence[RunPlan], planner: Planner, force: bool) -> Iterator[Outcome]:
        """Submit the unfinished runs, and yield every run's outcome in order."""
        known = [None if force else _finished(plan) for plan in plans]
        left = [plan for plan, outcome in zip(plans, known, strict=True) if outcome is None]
        submitted = self._submit(left, planner, force)
        for number, (plan, outcome) in enumerate(zip(plans, known, strict=True), start=1):
            if outcome is None:
                job = next(submitted)
                log.info(
                    "[%d/%d] %s: waiting for job %s.", number, len(plans), plan.label, job.job_id
                )
                outcome = self._outcome(job)
            yield outcome

    def _submit(self, plans: Sequence[RunPlan], planner: Planner, force: bool) -> Iterator[Any]:
        executor = self._executor(plans)
        jobs = [self._job(plan, planner, force) for plan in plans]
        if self.name == "local":  # its executor would start every job of an array at once
            yield from (executor.submit(job) for job in jobs)
            return
        from submitit.core.utils import FailedJobError

        try:
            array = executor.submit_array(jobs)
        except FailedJobError as error:
            raise ResourceError(
                f"Slurm refused the jobs: {str(error).strip()}\nCorrect what they ask for with "
                "--job KEY=VALUE. Each takes a GPU, unless device=cpu."
            ) from error
        log.info(
            "Submitted %d runs, with their logs in %s. They go on if this command stops; "
            "`scancel %s` ends them.",
            *(len(jobs), executor.folder, array[0].job_id.partition("_")[0]),
        )
        yield from array

    def _executor(self, plans: Sequence[RunPlan]) -> Any:
        import submitit

        folder, gpus = _logs(plans[0].out), max(self._gpus(plan.config) for plan in plans)
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
        requeues = {f"{self.name}_max_num_timeout": _MOST_REQUEUES}
        executor = submitit.AutoExecutor(folder, cluster=self.name, **requeues)
        parameters = {"name": "czsl-bench", "timeout_min": _MINUTES[self.name]}
        if gpus and not _OTHER_GPU_KEYS & set(self.parameters):
            parameters |= {"gpus_per_node": gpus, "tasks_per_node": gpus}
        parameters |= self.parameters
        if not gpus:
            parameters.pop("gpus_per_node", None)
        try:
            executor.update_parameters(**parameters)
        except (NameError, ValueError, AssertionError) as error:
            raise ConfigError(f"submitit refuses a --job parameter: {error}") from error
        return executor

    def _job(self, plan: RunPlan, planner: Planner, force: bool) -> Job:
        # submitit's local executor would replace the user's choice of GPUs with the first ones.
        chosen = self.name == "local" and self._gpus(plan.config)
        kept = {k: os.environ[k] for k in ["CUDA_VISIBLE_DEVICES"] if chosen and k in os.environ}
        return Job(
            *(plan.method.spec.name, plan.dataset_source, plan.seed, plan.worlds, plan.overrides),
            *(planner.data_root, plan.out, planner.allow_flaws),
            *(plan.compute.precision, plan.folder, force, kept),
        )

    def _outcome(self, job: Any) -> Outcome:
        from submitit.core.utils import FailedJobError, UncompletedJobError

        try:
            if self.name == "local" or _left_a_result(job):
                return job.results()[0]
        except (FailedJobError, UncompletedJobError):
            pass
        except KeyboardInterrupt:
            if self.name == "local":
                job.cancel()
            raise
        return ResourceError(
            f"Job {job.job_id} ended without a result, as when it is cancelled or runs out of "
            f"memory. See {job.paths.stderr}, then repeat the command to resume it."
        )


def make_launcher(name: str | None, job: Sequence[str] | Mapping[str, Any]) -> Launcher | None:
    """Return the launcher that the user asked for, if any."""
    parameters = dict(job) if isinstance(job, Mapping) else parse_overrides(job)
    if name is None:
        if parameters:
            raise ConfigError("--job sets a launcher's parameters. Add --launcher slurm or local.")
        return None
    require_choice("launcher", name, _MINUTES)
    require_extra("submitit", "slurm", f"--launcher {name}")
    gpus = parameters.get("gpus_per_node", 0)
    require(type(gpus) is int and gpus >= 0, "gpus_per_node", gpus, "a whole number")
    if started_together():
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


def _left_a_result(job: Any) -> bool:
    """Wait for a Slurm job to end.

    submitit asks Slurm's accounting, which a cluster may lack, and takes "suspended" for ended.
    """
    results, absences = [job.task(i).paths.result_pickle for i in range(job.num_tasks)], 0
    for second in count(1):
        if all(path.exists() for path in results):
            return True
        if second % _ASK_EVERY == 0:
            command = ["squeue", "--noheader", "--jobs", job.job_id]
            answer = subprocess.run(command, capture_output=True, text=True)
            gone = "Invalid job id" in answer.stderr if answer.returncode else not answer.stdout
            absences = absences + 1 if gone else 0
            if absences == 3:  # by now a shared disk has shown what the job wrote
                break
        time.sleep(1)
    return False


def _log_progress() -> None:
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)


def _logs(out: Path) -> Path:
    return out / "logs"


def _finished(plan: RunPlan) -> Outcome | None:
    try:
        return finished_record(plan)
    except BenchError as error:
        return error

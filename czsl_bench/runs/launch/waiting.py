"""Waits for a job, notices one that will never give a result, and ends it."""

import subprocess
import time
from contextlib import suppress
from itertools import count
from typing import Any

import psutil

_ASK_EVERY = {"slurm": 30, "local": 10}  # seconds
_ABSENCES = 3  # in a row; by then a requeued job is back, and a shared disk shows what it wrote
_GRACE = 3  # seconds


def left_a_result(job: Any, launcher: str) -> bool:
    """Return once every task has its result, or the job is over without."""
    results, absences = [job.task(i).paths.result_pickle for i in range(job.num_tasks)], 0
    is_over = _left_the_queue if launcher == "slurm" else _lost_a_task
    for second in count(1):
        if all(path.exists() for path in results):
            return True
        if second % _ASK_EVERY[launcher] == 0:
            absences = absences + 1 if is_over(job) else 0
            if absences == _ABSENCES:
                break
        time.sleep(1)
    return False


def end_local_job(job: Any) -> None:
    """submitit cancels with SIGINT, which is ignored if a script started this command with `&`."""
    processes: list[psutil.Process] = []
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process().children():
            if child.pid == int(job.job_id):
                processes = [*child.children(recursive=True), child]
    job.cancel()
    survivors = psutil.wait_procs(processes, timeout=_GRACE)[1]
    for process in survivors:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(survivors, timeout=_GRACE)


def _left_the_queue(job: Any) -> bool:
    """submitit asks Slurm's accounting, which a cluster may lack, and takes suspended for ended."""
    command = ["squeue", "--noheader", "--jobs", job.job_id]
    answer = subprocess.run(command, capture_output=True, text=True)
    return "Invalid job id" in answer.stderr if answer.returncode else not answer.stdout


def _lost_a_task(job: Any) -> bool:
    """The local executor waits for all tasks, while the living ones wait for a dead one."""
    with suppress(psutil.NoSuchProcess):
        tasks = psutil.Process(int(job.job_id)).children(recursive=True)
        return sum(task.status() != psutil.STATUS_ZOMBIE for task in tasks) < job.num_tasks
    return True

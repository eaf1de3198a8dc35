"""Waits for a job's results, detects a job that has died, and ends local jobs."""

import subprocess
import time
from contextlib import suppress
from itertools import count
from typing import Any

import psutil

_ASK_EVERY = {"slurm": 30, "local": 10}  # seconds between polls
# A job has failed once it is missing in this many polls in a row. The delay lets a requeued job
# return to the queue, and a shared disk show the result that a finished job wrote.
_POLLS_BEFORE_FAILURE = 3
_GRACE_SECONDS = 3


def wait_for_results(job: Any, launcher: str) -> bool:
    """Return True once every task has written its result, or False if the job ends first."""
    results, absences = [job.task(i).paths.result_pickle for i in range(job.num_tasks)], 0
    is_over = _left_the_queue if launcher == "slurm" else _lost_a_task
    for second in count(1):
        if all(path.exists() for path in results):
            return True
        if second % _ASK_EVERY[launcher] == 0:
            absences = absences + 1 if is_over(job) else 0
            if absences == _POLLS_BEFORE_FAILURE:
                break
        time.sleep(1)
    return False


def end_local_job(job: Any) -> None:
    """Cancel a local job, and kill any of its processes that survive.

    submitit cancels with SIGINT, which is ignored if a script started this command with `&`.
    """
    processes: list[psutil.Process] = []
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process().children():
            if child.pid == int(job.job_id):
                processes = [*child.children(recursive=True), child]
    job.cancel()
    survivors = psutil.wait_procs(processes, timeout=_GRACE_SECONDS)[1]
    for process in survivors:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(survivors, timeout=_GRACE_SECONDS)


def _left_the_queue(job: Any) -> bool:
    """Return whether squeue no longer lists the job.

    submitit's own check needs Slurm's accounting, which a cluster may lack, and it counts a
    suspended job as ended.
    """
    command = ["squeue", "--noheader", "--jobs", job.job_id]
    answer = subprocess.run(command, capture_output=True, text=True)
    return "Invalid job id" in answer.stderr if answer.returncode else not answer.stdout


def _lost_a_task(job: Any) -> bool:
    """Return whether a task of a local job has died.

    The local executor does not report this: it waits for the other tasks, which wait for that one.
    """
    with suppress(psutil.NoSuchProcess):
        tasks = psutil.Process(int(job.job_id)).children(recursive=True)
        return sum(task.status() != psutil.STATUS_ZOMBIE for task in tasks) < job.num_tasks
    return True

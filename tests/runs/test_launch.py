import os
import pickle
import signal
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import czsl_bench
from czsl_bench import errors
from czsl_bench.config import Config
from czsl_bench.errors import ConfigError, RunsFailed
from czsl_bench.runs.launch import waiting
from czsl_bench.runs.launch.launcher import Launcher
from czsl_bench.runs.launch.parameters import completed, gpus_per_node, read_parameters

pytestmark = pytest.mark.slow

SETTINGS = ["precision=float32", "device=cpu", "checkpoint_seconds=0", "method.dropout=0.3"]
SETTINGS += ["train.epochs=12", "train.batch_size=5"]


@pytest.fixture
def run(toy_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    options = {"backbone": "tiny-clip", "out": tmp_path, "overrides": SETTINGS}
    return lambda **more: czsl_bench.run("csp", toy_folder, **options | more)


@pytest.fixture
def sbatch(tmp_path, monkeypatch):
    """A Slurm that keeps the script that it is given, and refuses it."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("sbatch", "squeue", "srun"):
        script = f'#!/bin/sh\ncp "$1" {folder}/script\necho invalid partition >&2\nexit 1\n'
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder / "script"


def preempt(out):
    deadline = time.monotonic() + 300
    while not list(out.rglob("unfinished-step*")) and time.monotonic() < deadline:
        time.sleep(0.005)
    for process in psutil.Process().children(recursive=True):
        if (
            process.status() != psutil.STATUS_ZOMBIE
            and "submitit.core._submit" in process.cmdline()
        ):
            process.send_signal(signal.SIGUSR2)


def test_a_preempted_job_requeues_and_resumes_even_when_forced(run, tmp_path):
    (expected,) = run()
    thread = threading.Thread(target=preempt, args=[tmp_path])
    thread.start()
    (record,) = run(launcher="local", force=True)
    thread.join()
    assert record["resumed_from_step"] > 0
    for field in ("worlds", "validation", "selection", "run_dir"):
        assert record[field] == expected[field]

    submitted = list(tmp_path.rglob("*_submitted.pkl"))
    assert run(launcher="local") == [record]
    assert list(tmp_path.rglob("*_submitted.pkl")) == submitted


@pytest.fixture
def in_the_background():
    """What a script starts with `&` ignores SIGINT, and so do its children."""
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    yield
    signal.signal(signal.SIGINT, before)


def test_a_job_that_loses_one_of_its_processes_does_not_wait_for_ever(
    run, monkeypatch, in_the_background
):
    stopped = []

    def tasks():
        children = psutil.Process().children(recursive=True)
        alive = (each for each in children if each.status() != psutil.STATUS_ZOMBIE)
        return [each for each in alive if "submitit.core._submit" in each.cmdline()]

    def kill_one(seconds):
        if len(running := tasks()) == 2:
            running[0].send_signal(signal.SIGSTOP)  # as good as waiting, and it takes no time
            running[1].kill()
            stopped.append(running[0])
            monkeypatch.setattr(waiting, "_ASK_EVERY", {"local": 1})
        time.sleep(0.1)

    monkeypatch.setattr(waiting, "time", SimpleNamespace(sleep=kill_one))
    with pytest.raises(RunsFailed, match="ended without a result"):
        run(launcher="local", job=["tasks_per_node=2"])
    assert not stopped[0].is_running() or stopped[0].status() == psutil.STATUS_ZOMBIE
    assert not psutil.wait_procs(tasks(), timeout=30)[1]


def test_job_parameters_reach_submitit_as_they_were_typed():
    words = ["slurm_account=0123", "slurm_setup=module load cuda", "slurm_gres=gpu:a100:4"]
    given = read_parameters([*words, "slurm_srun_args=--exact", "mem_gb=1.5"])
    assert completed("slurm", given, gpus_per_node(given, 1)) == {
        "name": "czsl-bench",
        "timeout_min": 240,
        "tasks_per_node": 4,
        "cpus_per_task": 8,
        "slurm_account": "0123",
        "slurm_setup": ["module load cuda"],
        "slurm_gres": "gpu:a100:4",
        "slurm_srun_args": ["--kill-on-bad-exit=1", "--exact"],
        "mem_gb": 1.5,
    }


def test_slurm_gets_one_array_of_the_unfinished_runs(run, sbatch):
    run(seeds=1, overrides=["precision=bfloat16", "train.epochs=0"])
    job = ["slurm_partition=big", "gpus_per_node=4"]
    with pytest.raises(errors.ResourceError, match=r"(?s)Slurm refused.*invalid partition"):
        run(seeds="0,1,2,3", launcher="slurm", job=job, overrides=["train.epochs=0"])
    for line in ("array=0-2%", "partition=big", "gpus-per-node=4", "ntasks-per-node=4"):
        assert f"#SBATCH --{line}" in sbatch.read_text()


def test_a_job_that_leaves_the_queue_without_a_result_fails_its_run(run, sbatch, monkeypatch):
    sbatch.with_name("sbatch").write_text("#!/bin/sh\necho Submitted batch job 7\n")
    asked = sbatch.with_name("asked")  # the controller is down twice, and then has no such job
    script = f"#!/bin/sh\necho >> {asked}\ntest $(wc -l < {asked}) -gt 2\n"
    sbatch.with_name("squeue").write_text(script)
    monkeypatch.setattr(
        "czsl_bench.runs.launch.waiting.time", SimpleNamespace(sleep=lambda s: None)
    )
    with pytest.raises(RunsFailed, match="Job 7 ended without a result"):
        run(launcher="slurm")
    assert len(asked.read_text()) == 5


def test_a_job_refuses_to_stand_in_for_another_run(run, sbatch, tmp_path, monkeypatch):
    with pytest.raises(errors.ResourceError):
        run(launcher="slurm")
    (pickled,) = (tmp_path / "logs").glob("*/*.pkl")
    job = pickle.loads(pickled.read_bytes()).function
    job.arguments["overrides"]["train.epochs"] = 1
    monkeypatch.setattr("submitit.JobEnvironment", lambda: SimpleNamespace(num_tasks=1))
    monkeypatch.setattr("czsl_bench.runs.launch.job._log_progress", lambda: None)
    assert "changed after submission" in str(job())


def test_a_damaged_record_fails_its_own_run_and_no_job_is_spent_on_it(run, sbatch):
    records = run(seeds="0,1", overrides=["device=cpu", "precision=float32", "train.epochs=0"])
    (Path(records[0]["run_dir"]) / "result.json").write_text("{")
    with pytest.raises(RunsFailed, match="--force replaces it") as failed:
        run(seeds="0,1", overrides=["device=cpu", "train.epochs=0"], launcher="slurm")
    assert failed.value.records == records[1:]
    listed = run(seeds="0,1", overrides=["precision=float32", "train.epochs=0"], dry_run=True)
    assert [each["status"] for each in listed] == ["would fail", "finished"]


def test_slurm_plans_for_the_jobs_hardware_and_not_the_login_nodes():
    assert Launcher("slurm", {}).hardware(Config(device="cuda")).precision == "bfloat16"
    assert Launcher("slurm", {}).hardware(Config(device="cpu")).precision == "float32"
    assert Launcher("slurm", {"gpus_per_node": 0}).hardware(Config()).precision == "float32"
    assert Launcher("slurm", {}).hardware(Config(precision="float16")).precision == "float16"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"launcher": "local", "job": ["slurm_time=12:00:00"]}, "timeout_min"),
        ({"launcher": "local", "job": ["slurm_array_parallelism=many"]}, "whole number"),
        ({"launcher": "pbs"}, "one of: slurm, local"),
        ({"job": ["mem_gb=8"]}, "Add --launcher"),
        ({"launcher": "local", "job": ["memory=8"]}, "memory"),
        ({"launcher": "local", "job": ["mem_gb=much"]}, "mem_gb"),
        ({"launcher": "local", "job": ["gpus_per_node=all"]}, "whole number"),
    ],
)
def test_mistakes_are_named(run, options, message):
    with pytest.raises(ConfigError, match=message):
        run(**options)


def test_a_missing_extra_or_slurm_is_named(run, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ConfigError, match="login node"):
        run(launcher="slurm")
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r'pip install "\.\[slurm\]"'):
        run(launcher="local")
    with pytest.raises(ConfigError, match=r'pip install "\.\[wandb\]"'):
        run(overrides=["trackers=wandb"])

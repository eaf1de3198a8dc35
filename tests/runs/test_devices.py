"""What a run says of its hardware, and what it does when memory runs out."""

import logging
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import joblib
import pytest
import torch

from czsl_bench.errors import ConfigError, RunsFailed
from czsl_bench.loading.images import default_workers
from czsl_bench.methods.csp import CSP
from czsl_bench.registry import Registry
from czsl_bench.runs.announce import announce
from czsl_bench.runs.plan import Planner
from czsl_bench.runtime.hardware import Compute, choose_compute, full_precision


def test_a_run_names_its_device_precision_and_workers(command):
    _, _, said = command("--methods", "csp", "workers=0", "train.epochs=1")
    assert "Device: cpu (" in said
    assert "Precision: float32. Loader workers: 0." in said
    assert "The paper's recipe" not in said


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that finds no GPU")
@pytest.mark.parametrize(("device", "warns"), [("auto", True), ("cpu", False)])
def test_a_gpu_that_torch_cannot_use_is_named(command, monkeypatch, device, warns):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout="NVIDIA A10\n"))
    _, _, said = command("--methods", "clip", f"device={device}")
    assert ("warning: This machine has a GPU (NVIDIA A10)" in said) == warns


@pytest.mark.parametrize(("method", "warns"), [("csp", True), ("clip", False)])
def test_a_paper_recipe_that_trains_on_a_cpu_warns(toy_folder, tmp_path, caplog, method, warns):
    shutil.copytree(toy_folder, tmp_path / "ut-zappos")
    planner = Planner(Registry(), tmp_path, tmp_path / "out")
    (plan,) = planner.plan(method, "ut-zappos", None, 0, "closed", ["device=cpu"])
    with caplog.at_level(logging.WARNING):
        announce(plan)
    assert ("recipe for ut-zappos is about to take" in caplog.text) == warns


@pytest.mark.skipif(sys.platform != "linux", reason="workers are the default on Linux alone")
@pytest.mark.parametrize(
    ("environment", "device", "expected"),
    [
        ({}, "cuda", 8),
        ({"LOCAL_WORLD_SIZE": "4"}, "cuda", 3),
        ({"LOCAL_WORLD_SIZE": "4"}, "cpu", 2),
        ({"LOCAL_WORLD_SIZE": "4", "SLURM_CPUS_PER_TASK": "6"}, "cuda", 5),
        (
            {"LOCAL_WORLD_SIZE": "2", "SLURM_CPUS_PER_TASK": "6", "TORCHELASTIC_RUN_ID": "x"},
            "cuda",
            2,
        ),
        ({"SLURM_CPUS_PER_TASK": "1"}, "cuda", 0),
    ],
)
def test_workers_follow_the_cpus_of_the_process(monkeypatch, environment, device, expected):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 16)
    monkeypatch.setattr(os, "environ", environment)
    assert default_workers(torch.device(device)) == expected


@pytest.mark.parametrize(("free", "budget"), [(8000, 2400), (4500, 2400), (4400, 1200), (600, 300)])
def test_a_gpus_budget_halves_to_fit_what_is_free_or_reusable(monkeypatch, free, budget):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, 9000))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 400)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 100)
    assert Compute(torch.device("cuda"), memory=2400).within_free_memory().memory == budget


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_tf32_is_for_a_gpu_and_never_for_scores():
    compute, matmul = Compute(torch.device("cuda"), "tf32"), torch.backends.cuda.matmul
    with compute.autocast():
        with full_precision(compute.device):
            assert not matmul.allow_tf32
        assert matmul.allow_tf32
    assert not matmul.allow_tf32
    with pytest.raises(ConfigError, match="needs a CUDA GPU"):
        choose_compute("cpu", "tf32")


@pytest.mark.slow
def test_an_evaluation_that_runs_out_of_memory_retries_with_the_same_result(run, caplog):
    class Hungry(CSP):
        def score(self, encoded, prepared, columns):
            if not self.training and len(encoded) > 6:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            return super().score(encoded, prepared, columns)

    hungry, plain = run([Hungry, "csp"], "eval.batch_size=16")
    assert "again with chunks 1/4 the size" in caplog.text
    assert hungry["worlds"] == plain["worlds"]


def test_a_step_that_runs_out_of_memory_names_the_settings(run):
    class Hungry(CSP):
        def loss(self, batch):
            raise torch.OutOfMemoryError("CUDA out of memory.")

    with pytest.raises(RunsFailed, match=r"as to 2, or set train.batch_size=5 train.accumulate=2"):
        run(Hungry, "memory_gb=4")


@pytest.mark.slow
def test_compiling_keeps_the_hash_and_the_result(run, tmp_path, monkeypatch):
    """Graph capture is tested here. benchmarks/speed.py runs the compiler behind it."""
    graphs, compile_ = [], torch.compile

    def backend(graph, inputs, options):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda f, **keys: compile_(f, backend=backend, **keys))
    options = {"worlds": "closed", "backbone": "tiny-siglip"}
    (plain,) = run("tomcat_base", **options)
    (compiled,) = run("tomcat_base", "compile=true", out=tmp_path / "compiled", **options)
    assert 0 < len(graphs) < 16  # fewer than a graph for each half of each block
    assert compiled["config_hash"] == plain["config_hash"]
    assert compiled["curves"] == plain["curves"]


@pytest.mark.slow
def test_a_run_prints_its_table_under_a_windows_code_page(toy_folder, tmp_path):
    folder = shutil.copytree(toy_folder, tmp_path / "写真")
    words = ["run", "--methods", "csp", "--backbone", "tiny-clip", "--datasets", folder]
    command = [sys.executable, "-m", "czsl_bench", *words, "--out", tmp_path, "train.epochs=1"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONIOENCODING": "cp437"}, capture_output=True
    )
    assert done.returncode == 0
    assert "写真" in done.stdout.decode()
    assert b"Traceback" not in done.stderr

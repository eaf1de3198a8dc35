import errno
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from building import Built
from dying import run_until
from safetensors.torch import load_file

import czsl_bench
from czsl_bench.errors import DataError, RunsFailed
from czsl_bench.training.step import Optimiser

pytestmark = pytest.mark.slow

SETTINGS = [
    "precision=float32",
    "device=cpu",
    "checkpoint_seconds=0",
    "train.epochs=3",
    "train.batch_size=5",
    "train.accumulate=2",
    "train.augment=true",
    "train.lr_step=1",
]
METHODS = {"csp": ["method.dropout=0.3"], "dcda_prg_n": ["method.gnn_hidden=8"]}


def run(method, folder, out, force=False):
    overrides = SETTINGS + METHODS[method]
    return czsl_bench.run(
        method, folder, backbone="tiny-clip", out=out, overrides=overrides, force=force
    )[0]


def interrupt_after(steps, *arguments):
    step, left = Optimiser.queue_step, iter(range(steps, -1, -1))

    def counted(self, batches):
        if not next(left):
            raise KeyboardInterrupt
        return step(self, batches)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Optimiser, "queue_step", counted)
        run(*arguments)


@pytest.fixture(scope="module")
def uninterrupted(toy_folder, tmp_path_factory):
    return {method: run(method, toy_folder, tmp_path_factory.mktemp("out")) for method in METHODS}


def assert_same(record, expected):
    for field in ("worlds", "validation", "selection"):
        assert record[field] == expected[field]
    folders = [Path(each["run_dir"]) for each in (record, expected)]
    weights = (load_file(folder / "checkpoint.safetensors") for folder in folders)
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert len({(folder / "epochs.csv").read_text() for folder in folders}) == 1
    assert not list(folders[0].glob("unfinished*"))


@pytest.mark.parametrize("method", METHODS)
def test_a_run_interrupted_several_times_ends_exactly_the_same(
    method, toy_folder, tmp_path, uninterrupted
):
    for steps in (1, 2, 4):  # within an epoch, at the end of one, and across one
        interrupt_after(steps, method, toy_folder, tmp_path)
        assert not list(tmp_path.rglob("result.json"))
    record = run(method, toy_folder, tmp_path)
    assert record["resumed_from_step"] == 7
    assert_same(record, uninterrupted[method])


STEP = ("czsl_bench.training.step:Optimiser", "queue_step")
DEATHS = [
    (*STEP, 2, signal.SIGKILL),
    (*STEP, 2, signal.SIGTERM),
    (*STEP, 3, signal.SIGINT),
    ("czsl_bench.training.scorer:Scorer", "evaluate", 1, signal.SIGKILL),  # validating
    ("os", "fsync", 2, signal.SIGKILL),  # half-way through a save
    ("czsl_bench.runs.folder:ModelFiles", "drop_resume_points", 1, signal.SIGKILL),  # just trained
    ("czsl_bench.runs.folder", "write_record", 1, signal.SIGKILL),
]


@pytest.mark.parametrize("method", METHODS)
def test_processes_killed_at_several_points_end_exactly_the_same(
    method, toy_folder, tmp_path, uninterrupted
):
    words = ["run", "--methods", method, "--datasets", str(toy_folder), "--out", str(tmp_path)]
    words += ["--backbone", "tiny-clip", *SETTINGS, *METHODS[method]]
    context = multiprocessing.get_context("forkserver")  # imports torch once for them all
    context.set_forkserver_preload(
        ["czsl_bench.runs.grid", "czsl_bench.backbones.tiny", "czsl_bench.methods.dcda.method"]
    )
    for *moment, sent in DEATHS:
        process = context.Process(target=run_until, args=(words, *moment, sent))
        process.start()
        process.join()
        assert process.exitcode == (130 if sent == signal.SIGINT else -sent)
        assert not list(tmp_path.rglob("result.json"))
    record = run(method, toy_folder, tmp_path)
    assert record["resumed_from_step"] == 5
    assert_same(record, uninterrupted[method])
    assert not list(tmp_path.rglob("*.tmp"))


def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(
    toy_folder, tmp_path, uninterrupted, caplog
):
    interrupt_after(5, "csp", toy_folder, tmp_path)
    newest = max(tmp_path.rglob("unfinished-step*"))
    newest.write_bytes(newest.read_bytes()[:-8] + b"damaged!")
    record = run("csp", toy_folder, tmp_path)
    assert newest.name in caplog.text
    assert record["resumed_from_step"] == 4
    assert_same(record, uninterrupted["csp"])


def test_an_interrupted_rerun_is_resumed_and_not_taken_for_finished(toy_folder, tmp_path):
    first = run("csp", toy_folder, tmp_path)
    interrupt_after(2, "csp", toy_folder, tmp_path, True)
    record = run("csp", toy_folder, tmp_path)
    assert (record["resumed_from_step"], record["worlds"]) == (2, first["worlds"])


def test_an_interrupted_forced_grid_leaves_no_old_result_looking_new(toy_folder, tmp_path):
    def grid(**more):
        options = {"backbone": "tiny-clip", "out": tmp_path, "seeds": "0,1", "overrides": SETTINGS}
        return czsl_bench.run("csp", toy_folder, **options, **more)

    old = grid()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Optimiser, "scale_lr", lambda self, factor: factor < 1 and sys.exit())
        grid(force=True)
    assert [each["status"] for each in grid(dry_run=True)] == ["would resume", "would run"]
    assert (Path(old[0]["run_dir"]) / "unfinished-epochs.csv").read_text().count("\n") == 2
    checkpoint = Path(old[1]["run_dir"]) / "checkpoint.safetensors"
    written = checkpoint.stat().st_mtime_ns
    assert [each["resumed_from_step"] for each in grid()] == [3, 0]
    assert checkpoint.stat().st_mtime_ns > written
    assert [each["status"] for each in grid(dry_run=True)] == ["finished"] * 2


def test_a_rerun_that_dies_among_its_last_files_is_not_taken_for_finished(toy_folder, tmp_path):
    first = run("csp", toy_folder, tmp_path)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("czsl_bench.runs.folder.write_record", lambda *arguments: sys.exit())
        run("csp", toy_folder, tmp_path, force=True)
    with pytest.raises(DataError, match="not the folder of a finished run"):
        czsl_bench.compare(first["run_dir"])
    assert run("csp", toy_folder, tmp_path)["worlds"] == first["worlds"]
    assert czsl_bench.compare(first["run_dir"])


def test_adam_resumes_exactly_for_a_transposed_weight(toy_folder):
    def fresh():
        built = Built("csp", "tiny-clip", toy_folder)
        method = built.method
        method.vocabulary = torch.nn.Parameter(method.vocabulary.detach().T.contiguous().T)
        return method, Optimiser(method, built.config.train), [built.batch()]

    (method, optimiser, batches), (resumed, other, _) = fresh(), fresh()
    optimiser.step(batches)
    resumed.vocabulary.data.copy_(method.vocabulary)
    other.restore({name: value.contiguous() for name, value in optimiser.state().items()}, 1)
    optimiser.step(batches)
    other.step(batches)
    assert torch.equal(method.vocabulary, resumed.vocabulary)


def test_a_full_disk_loses_only_the_last_step(toy_folder, tmp_path, uninterrupted, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    interrupt_after(2, "csp", toy_folder, tmp_path)
    with monkeypatch.context() as patch, pytest.raises(RunsFailed, match="No space left"):
        patch.setattr(os, "fsync", full)
        run("csp", toy_folder, tmp_path)
    record = run("csp", toy_folder, tmp_path)
    assert record["resumed_from_step"] == 2
    assert_same(record, uninterrupted["csp"])


def test_a_command_waits_for_another_and_takes_over_when_that_is_killed(
    toy_folder, tmp_path, uninterrupted
):
    command = [sys.executable, "-m", "czsl_bench", "run", "--methods", "dcda_prg_n", "--json"]
    command += ["--datasets", toy_folder, "--backbone", "tiny-clip", "--out", tmp_path]
    command += SETTINGS + METHODS["dcda_prg_n"]
    options = {"env": os.environ | {"OMP_NUM_THREADS": "1"}, "text": True}
    with subprocess.Popen(command, **options) as first:
        try:
            while not list(tmp_path.rglob("unfinished-step*")):
                assert first.poll() is None
                time.sleep(0.005)
            first.send_signal(signal.SIGSTOP)
            second = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
            )
            waited = any("waiting for it" in line for line in second.stderr)
        finally:
            first.kill()
    (record,) = json.loads(second.communicate()[0])
    assert waited
    assert record["resumed_from_step"] > 0
    assert_same(record, uninterrupted["dcda_prg_n"])

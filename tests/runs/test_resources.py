"""Memory, disks, permissions and files that change: each gives a message, and loses nothing."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from checks.specimens import Sound
from filelock import FileLock
from PIL import Image

import czsl_bench
from czsl_bench.cli import main
from czsl_bench.data.layout import read_dataset
from czsl_bench.errors import DataError, ResourceError, RunsFailed
from czsl_bench.runs import experiment
from czsl_bench.runs.folder import RunFolder

pytestmark = pytest.mark.slow


def test_a_photo_that_changes_under_a_run_spoils_nothing(run, toy_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("CZSL_BENCH_CACHE", str(tmp_path / "cache"))
    folder = shutil.copytree(toy_folder, tmp_path / "toy")
    photo, load = read_dataset(folder).test.paths[0], experiment.load_backbone

    def edit_then_load(*arguments):
        Image.new("RGB", (32, 32)).save(photo)
        return load(*arguments)

    with monkeypatch.context() as patch, pytest.raises(RunsFailed, match="changed while"):
        patch.setattr(experiment, "load_backbone", edit_then_load)
        run("clip", datasets=folder)
    (cached,), (plain,) = run("clip"), run("clip", "cache=false", out=tmp_path / "plain")
    assert cached["curves"] == plain["curves"]


def test_files_follow_the_umask(run):
    before = os.umask(0o027)
    try:
        (record,) = run(worlds="closed")
    finally:
        os.umask(before)
    files = [path for path in Path(record["run_dir"]).iterdir() if path.name != ".lock"]
    assert {path.stat().st_mode & 0o777 for path in files} == {0o640}


def test_running_out_of_memory_on_the_cpu_names_the_settings(run):
    class Greedy(Sound):
        def encode(self, images):
            return torch.empty(2**60, dtype=torch.uint8)

    with pytest.raises(RunsFailed, match=r"ran out of memory.+Lower memory_gb"):
        run(Greedy)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_under_standard_output_is_named():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "czsl_bench", "list", "backbones"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1
    assert "No space left on device" in done.stderr


@pytest.mark.parametrize("place", ["out", "cache"])
def test_a_folder_that_cannot_be_used_is_named(command, tmp_path, monkeypatch, place):
    monkeypatch.setenv("CZSL_BENCH_CACHE", str(tmp_path / "cache"))

    def denied(function):
        def call(path, *arguments, **options):
            if str(path).startswith(str(tmp_path / place)):
                raise PermissionError(errno.EACCES, "Permission denied", str(path))
            return function(path, *arguments, **options)

        return call

    for name in ("stat", "mkdir"):
        monkeypatch.setattr(os, name, denied(getattr(os, name)))
    code, _, err = command("--methods", "clip")
    assert code == 2
    assert str(tmp_path / place) in err
    assert "Permission denied" in err
    assert "Traceback" not in err


def test_a_finished_run_is_read_without_writing(run, monkeypatch):
    records = run("clip")
    monkeypatch.setattr(RunFolder, "lock", lambda *arguments: pytest.fail("took the lock"))
    assert run("clip") == records


@pytest.mark.parametrize("field", ["selection.closed", "validation.open", "feasibility.thresholds"])
def test_a_record_that_lacks_a_field_is_named(run, field):
    path = Path(run("clip", "eval.feasibility=backbone")[0]["run_dir"], "result.json")
    record, (section, key) = json.loads(path.read_text()), field.split(".")
    del record[section][key]
    path.write_text(json.dumps(record))
    with pytest.raises(DataError, match=f"{field} is missing"):
        czsl_bench.predict(path, split="val")


def test_list_runs_gives_each_runs_state(run, tmp_path, capsys):
    class Diverges(Sound):
        def loss(self, batch):
            return super().loss(batch) * torch.nan

    folders = [Path(record["run_dir"]) for record in run("clip", seeds="0,1,2,3,4")]
    with pytest.raises(RunsFailed):
        run(Diverges)
    (folders[1] / "result.json").unlink()
    (folders[2] / "result.json").write_text("{")
    (folders[3] / ".forced").touch()
    with FileLock(folders[4] / ".lock"):
        assert main(["list", "runs", "--out", str(tmp_path / "out"), "--json"]) == 0
    failed, *others = json.loads(capsys.readouterr().out)
    assert (failed["status"], failed["method"]) == ("failed", "Diverges")
    assert "loss is NaN" in failed["error"]
    states = ["finished", "interrupted", "damaged", "forced", "running"]
    assert [(each["seed"], each["status"]) for each in others] == list(enumerate(states))
    assert main(["list", "runs", "--out", str(tmp_path / "out")]) == 0
    assert "train.batch_size=10" in capsys.readouterr().out


def test_a_dry_run_shows_the_steps_and_settings(command):
    _, out, _ = command("--methods", "csp", "--seeds", "0,1", "--dry-run", "train.accumulate=2")
    assert [line.split()[-2] for line in out.splitlines()[2:4]] == ["4", "4"]
    assert out.count("  train.lr=0.005\n") == 1


def test_a_full_disk_under_a_pdf_is_named(run, tmp_path):
    resource = pytest.importorskip("resource")
    (record,) = run("clip", worlds="closed")
    czsl_bench.plot("curve", record["run_dir"], tmp_path / "first.pdf")  # fills the font cache
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(ResourceError, match=r"Can't write .*second\.pdf"):
            czsl_bench.plot("curve", record["run_dir"], tmp_path / "second.pdf")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.glob("*second*"))


def test_a_huge_vocabulary_is_refused_before_torch_is_imported(tmp_path):
    (lists := tmp_path / "huge" / "compositional-split-natural").mkdir(parents=True)
    (tmp_path / "huge" / "metadata_compositional-split-natural.t7").touch()
    (tmp_path / "huge" / "images").mkdir()
    (lists / "train_pairs.txt").write_text("".join(f"a{i} o{i}\n" for i in range(5000)))
    words = ["run", "--methods", "csp", "--datasets", "huge", "--data-root", str(tmp_path)]
    script = f"import sys, czsl_bench.cli as c; print(c.main({words}), 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["2", "False"]
    assert "5,000 × 5,000 = 25,000,000 pairs" in done.stderr

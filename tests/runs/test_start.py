"""A command that builds no model loads no model library."""

import gc
import subprocess
import sys

import pytest

import czsl_bench
from czsl_bench.registry import Registry
from czsl_bench.runtime.memory import collection_paused

SLOW_TO_IMPORT = {
    "accelerate",
    "huggingface_hub",
    "kornia",
    "matplotlib",
    "open_clip",
    "ot",
    "scipy",
    "timm",
    "torch._dynamo",
    "torch_geometric",
    "torchvision",
    "transformers",
}


def test_a_finished_command_and_a_dry_run_load_no_model_library(toy_folder, tmp_path):
    settings = {"train.epochs": 1}
    czsl_bench.run("csp", toy_folder, backbone="tiny-clip", out=tmp_path, overrides=settings)
    built_in = [entry.spec.name for entry in Registry().entries("methods") if entry.is_built_in]
    run = ["run", "--datasets", str(toy_folder), "--out", str(tmp_path), "--methods"]
    commands = [
        [*run, "csp", "--backbone", "tiny-clip", "train.epochs=1"],
        [*run, ",".join(built_in), "--backbone", "clip-vit-b32", "--dry-run"],
    ]
    script = (
        "import sys; from czsl_bench.cli import main\n"
        f"assert [main(words) for words in {commands}] == [0, 0]\n"
        "print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and "Finished earlier" in done.stderr, done.stderr
    loaded = set(done.stdout.splitlines()[-1].split())
    assert "torch" in loaded and not loaded & SLOW_TO_IMPORT


def test_garbage_is_collected_again_after_a_failed_import():
    with pytest.raises(ImportError), collection_paused():
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled()

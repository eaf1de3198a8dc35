"""What `profile` counts, against sums by hand."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import czsl_bench
from czsl_bench.analysis.finished import FinishedRun, Places
from czsl_bench.analysis.model import TrainedModel
from czsl_bench.cli import main
from czsl_bench.errors import ConfigError, DataError
from czsl_bench.methods.clip import ZeroShot
from czsl_bench.records import read_record


@pytest.fixture(autouse=True)
def _short_timing(monkeypatch):
    monkeypatch.setattr("czsl_bench.analysis.profile._FEWEST_SECONDS", 0)


@pytest.fixture
def clip(runs, tmp_path):
    return shutil.copytree(runs["clip"]["run_dir"], tmp_path / "clip")


def block_flops(tokens, width):
    """Four projections, an MLP of four times the width, and attention's two products."""
    return 2 * (12 * tokens * width**2 + 2 * tokens**2 * width)


def test_the_whole_tower_counts_with_its_attention_and_no_text_does(clip):
    model = TrainedModel(FinishedRun.open(clip, Places()), "closed").method
    image = model.backbone.image
    pixels = 3 * image.preprocessing.size**2
    tower = 2 * pixels * image.width + len(image.blocks) * block_flops(
        image.num_tokens, image.width
    )
    projection = 2 * image.width * image.feature_width
    for world, pairs in (("closed", 14), ("open", 20)):
        (cost,) = czsl_bench.profile(clip, world=world, batch_size=3)
        assert cost["candidates"] == pairs
        scoring = 2 * image.feature_width * pairs
        assert cost["gflops"] * 1e9 == pytest.approx(tower + projection + scoring)
    assert cost["parameters"] == sum(param.numel() for param in model.parameters())
    assert (cost["trained_parameters"], cost["batch_size"]) == (0, 3)
    assert cost["ms_per_image"] > 0


def test_the_fused_layers_of_torch_nn_count(clip, monkeypatch):
    layer = nn.TransformerEncoderLayer(8, 2, 32, batch_first=True).eval()
    queries = nn.Parameter(torch.ones(5, 8))  # learned, as CAMS has them

    def encode(self, images):
        layer(queries.expand(len(images), -1, -1))
        return images

    (before,) = czsl_bench.profile(clip)
    monkeypatch.setattr(ZeroShot, "encode", encode)
    (after,) = czsl_bench.profile(clip)
    assert (after["gflops"] - before["gflops"]) * 1e9 == pytest.approx(block_flops(5, 8))
    assert torch.backends.mha.get_fastpath_enabled()


def test_every_seed_keeps_each_worlds_counts_for_tables(clip, tmp_path):
    other = shutil.copytree(clip, tmp_path / "seed1")
    before = json.loads((clip / "result.json").read_text())
    (other / "result.json").write_text(json.dumps(before | {"seed": 1}))
    (cost,) = czsl_bench.profile(tmp_path)
    (in_open,) = czsl_bench.profile(tmp_path, world="open")
    gflops = {"closed": cost["gflops"], "open": in_open["gflops"]}
    profile = {"parameters": cost["parameters"], "gflops": gflops}
    assert json.loads((clip / "result.json").read_text()) == before | {"profile": profile}
    assert read_record(other / "result.json").profile.gflops == gflops


@pytest.mark.parametrize("suffix", ["md", "tex", "csv", "html"])
def test_the_command_takes_names_and_writes_each_format(runs, tmp_path, suffix, capsys):
    out = shutil.copytree(Path(runs["clip"]["run_dir"]).parents[3], tmp_path / "results")
    table = tmp_path / f"cost.{suffix}"
    flags = ["--out", str(out), "--output", str(table), "--json", "device=cpu"]
    assert main(["profile", "clip", "dcda_prg", *flags]) == 0
    clip, dcda = json.loads(capsys.readouterr().out)
    assert dcda["trained_parameters"] == runs["dcda_prg"]["trained_parameters"]
    assert dcda["parameters"] > clip["parameters"] and dcda["gflops"] > clip["gflops"]
    text = table.read_text()
    assert "GFLOPs" in text and "tiny-clip, 32 px" in text and "dcda" in text


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"batch_size": 0}, ConfigError, "Set it to 1 to 4096"),
        ({"output": "cost.pdf"}, ConfigError, "End its name with one of: .md, .tex"),
        ({"world": "half"}, ConfigError, "has no half world"),
        ({"runs": []}, ConfigError, "No runs were given"),
        ({"runs": "nothing"}, DataError, "nor a method with one in"),
    ],
)
def test_bad_input_is_refused(clip, options, error, message):
    with pytest.raises(error, match=message):
        czsl_bench.profile(**{"runs": clip} | options)

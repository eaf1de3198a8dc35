"""Starting from a checkpoint that a method's own release saved."""

import hashlib
from dataclasses import replace
from pathlib import Path

import pytest
import release_layouts
import torch
from building import Built
from safetensors.torch import load_file
from torch import nn

import czsl_bench
from czsl_bench.api import Method
from czsl_bench.errors import BenchError
from czsl_bench.training.checkpoints import trained_state
from czsl_bench.training.named_rows import match_rows

# Sizes other than the recipes', which the import must read from the file.
SIZES = {
    "csp": {},
    "coop": {},
    "dfsp_t2i": {},
    "troika": {"traction_layers": 1, "adapter_width": 5},
    "caila": {"bottleneck_ratio": 8, "mixture_blocks": 3},
    "ade": {"word_width": 7},
}


@pytest.fixture(scope="module")
def trained(toy_folder):
    """Each method's trained tensors, no two alike."""
    states = {}
    for name, sizes in SIZES.items():
        state = trained_state(Built(name, "tiny-clip", toy_folder, world="closed", **sizes).method)
        torch.manual_seed(1)
        states[name] = {
            key: x + 0.05 * torch.rand_like(x) if x.is_floating_point() else x
            for key, x in state.items()
        }
    return states


@pytest.fixture
def start_from(toy_folder, tmp_path):
    def run(method, checkpoint, *overrides, backbone="tiny-clip", file="best.pt"):
        torch.save(checkpoint, tmp_path / file)
        settings = [f"train.init_from={tmp_path / file}", "train.epochs=0", "workers=0", *overrides]
        options = {"backbone": backbone, "worlds": "closed", "out": tmp_path / "out"}
        return czsl_bench.run(method, toy_folder, overrides=settings, **options)[0]

    return run


def layout(name, trained):
    return getattr(release_layouts, name)(trained[name])


@pytest.mark.parametrize("name", SIZES)
def test_every_trained_tensor_arrives_in_its_place(name, trained, start_from, tmp_path):
    record = start_from(name, layout(name, trained))
    digest = hashlib.sha256((tmp_path / "best.pt").read_bytes()).hexdigest()
    assert record["imported"] == {"file": "best.pt", "sha256": digest}
    assert record["backbone_tuned"] == (name == "caila")
    (tmp_path / "best.pt").unlink()
    torch.testing.assert_close(
        trained_state(czsl_bench.load(record["run_dir"]).module), trained[name]
    )


def test_the_releases_own_inputs_are_the_default(trained, start_from):
    config = start_from("caila", layout("caila", trained), "backbone.crop_ratio=1")["config"]
    assert (config["backbone"]["interpolation"], config["backbone"]["crop_ratio"]) == (
        "bilinear",
        1,
    )
    assert config["method"]["aliases"] == ["Faux.Leather=fake leather", "traffic_light=traficlight"]


def test_the_mark_stays_through_further_training(trained, start_from, toy_folder, tmp_path):
    first = start_from("csp", layout("csp", trained))
    other = start_from("csp", {"soft_embeddings": 2 * trained["csp"]["vocabulary"]})
    assert other["config_hash"] != first["config_hash"]
    settings = [f"train.init_from={first['run_dir']}", "train.epochs=1", "workers=0"]
    options = {"backbone": "tiny-clip", "worlds": "closed", "out": tmp_path / "more"}
    (second,) = czsl_bench.run("csp", toy_folder, overrides=settings, **options)
    assert second["imported"] == first["imported"]
    assert "trained elsewhere: best.pt@" in czsl_bench.leaderboard(tmp_path / "more")


def without(name):
    return lambda checkpoint: {key: x for key, x in checkpoint.items() if key != name}


def plus(**entries):
    return lambda checkpoint: checkpoint | entries


@pytest.mark.parametrize(
    ("method", "saved_by", "change", "message"),
    [
        ("csp", "coop", dict, r"shape \[3, 32\], and needs 9 rows.*checkpoint of CoOp"),
        ("csp", "troika", dict, "soft_embeddings is missing.*checkpoint of Troika"),
        ("hpl", "caila", dict, "reads no release's.*checkpoint of CAILA"),
        ("csp", "csp", plus(soft_embeddings=torch.ones(28, 32)), "4 attributes and 5 objects"),
        ("csp", "csp", plus(soft_embeddings=torch.ones(9, 768)), r"\[9, 768\], not \[9, 32\]"),
        ("csp", "csp", plus(soft_embeddings=torch.full((9, 32), torch.nan)), "not finite"),
        ("csp", "csp", plus(indices=[0, 1]), "only a part of the vocabulary"),
        ("csp", "csp", plus(prompt=torch.ones(1)), "prompt is left over"),
        ("troika", "troika", without("lamda"), "lamda is missing"),
        ("troika", "troika", without("patch_norm.bias"), "nothing for patch_norm.bias"),
        ("troika", "troika", plus(**{"cmt.0.norm.gate": torch.ones(1)}), "gate is left over"),
        ("troika", "troika", plus(obj_ctx_vectors=torch.ones(4, 32)), "does not fit the method"),
        (
            "troika",
            "troika",
            plus(**{"clip.visual.proj": torch.ones(48, 40)}),
            "proj is not that of",
        ),
        ("dfsp_bif", "dfsp_t2i", dict, "Choose --methods dfsp_t2i"),
        (
            "dfsp_t2i",
            "dfsp_t2i",
            plus(**{"fusion.crossblock_txt.ln_x.weight": torch.rand(32)}),
            "img2txt or BiFusion",
        ),
    ],
)
def test_a_file_that_does_not_fit_is_refused(
    trained, start_from, method, saved_by, change, message
):
    with pytest.raises(BenchError, match=message):
        start_from(method, change(layout(saved_by, trained)))


@pytest.mark.parametrize(("name", "message"), [("csp", "OpenAI's CLIP"), ("ade", "is not that of")])
def test_another_backbone_is_refused(trained, start_from, name, message):
    with pytest.raises(BenchError, match=message):
        start_from(name, layout(name, trained), backbone="tiny-siglip")


def test_a_plugin_reads_its_own_release(start_from):
    class Table(Method):
        def __init__(self, config, backbone, task):
            super().__init__(config, backbone, task)
            self.objects = nn.Embedding(task.num_objs, backbone.image.feature_width)

        def prepare(self, pairs):
            return self.objects(pairs[:, 1])

        def from_release(self, release):
            return release.renamed({"model.table": "objects"})

    table = torch.randn(5, 40)
    record = start_from(Table, {"model": {"module.table.weight": table}, "step": 7})
    assert torch.equal(load_file(Path(record["run_dir"], "initial.st"))["objects.weight"], table)


def test_ade_without_word_vectors_takes_no_new_name(trained, toy_folder):
    method = Built("ade", "tiny-clip", toy_folder, world="closed", **SIZES["ade"]).method
    source = replace(method.task, attrs=("dry", *method.task.attrs[1:]))
    with pytest.raises(BenchError, match="can't take a new name"):
        match_rows(method, trained["ade"], source, trains=False)

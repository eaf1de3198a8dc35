"""Whatever can move a score is in a run's hash or in its record."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from checks.specimens import Sound, load_micro
from safetensors.torch import load

import czsl_bench
from czsl_bench.api import BackboneSpec, added_setting, hookimpl
from czsl_bench.data.layout import read_dataset
from czsl_bench.errors import PluginError, WeightsError
from czsl_bench.registry import Registry
from czsl_bench.runs import identity, plan

pytestmark = pytest.mark.slow


def folder_of(run, *arguments, **options):
    return Path(run(*arguments, dry_run=True, **options)[0]["run_dir"]).name


def test_a_file_named_by_a_plain_word_counts_by_content(run, toy_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset, found = read_dataset(toy_folder), {}
    for last in (1, 2):
        names = sorted({*dataset.attrs, *dataset.objs})
        Path("vectors").write_text("".join(f"{n} {i} {last}\n" for i, n in enumerate(names)))
        for key in ("method.word_vectors", "eval.feasibility"):
            for spelling in ("vectors", "./vectors", tmp_path / "vectors"):
                folder = folder_of(run, "compcos", f"{key}={spelling}")
                found.setdefault((last, key), set()).add(folder)
    assert [len(folders) for folders in found.values()] == [1, 1, 1, 1]
    assert len(set().union(*found.values())) == 4


def test_a_file_that_is_named_like_a_choice_changes_nothing(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    class FreeText(Sound):
        @dataclass
        class Config:
            init: str = "frozen"

    methods = ("dcda_prg", "compcos", FreeText)
    before = [folder_of(run, method) for method in methods]
    for name in ("gcn", "most", "backbone", "perspective", "tiny-clip"):
        Path(name).write_text("unrelated")
    Path("frozen").mkdir()
    assert [folder_of(run, method) for method in methods] == before


def test_versions_and_added_settings(run, monkeypatch):
    class Grown(Sound):
        @dataclass
        class Config:
            width: int = 1
            depth: int = added_setting(2)

    class First(Sound):
        @dataclass
        class Config:
            width: int = 1

    first = folder_of(run, First)
    assert folder_of(run, Grown) == first != folder_of(run, Grown, "method.depth=3")
    monkeypatch.setattr(First, "version", 2)
    second = folder_of(run, First)
    assert run(First, "train.epochs=0")[0]["method_version"] == 2
    monkeypatch.setattr(identity, "PROTOCOL", 2)
    assert len({first, second, folder_of(run, First)}) == 3


def test_a_version_that_is_no_integer_is_refused(run):
    class Labelled(Sound):
        version = "1.2"

    with pytest.raises(PluginError, match="`version` that is no integer"):
        run(Labelled, dry_run=True)


@pytest.fixture
def plugin_backbone():
    weights = SimpleNamespace(shift=0.0)

    def load(config):
        backbone = load_micro(config)
        backbone.image.inner.pos_embed.data[0, 0, 0] += weights.shift
        return backbone

    hook = hookimpl(lambda: [BackboneSpec("mine", load)])
    _, registry = Registry({"mine": SimpleNamespace(czsl_backbones=hook)}).with_methods(Sound)
    return weights, {"backbone": "mine", "registry": registry, "worlds": "closed"}


def test_a_plugin_backbones_weights_are_in_the_hash(run, plugin_backbone):
    weights, options = plugin_backbone
    (first,) = run("Sound", **options)
    weights.shift = 1.0
    (second,) = run("Sound", **options)
    assert first["config_hash"] != second["config_hash"]
    assert first["backbone_hash"] != second["backbone_hash"]
    with pytest.raises(WeightsError, match="weights of mine are not those"):
        czsl_bench.load(first["run_dir"], registry=options["registry"])


def test_an_earlier_run_on_a_plugin_backbone_is_still_found(run, plugin_backbone, monkeypatch):
    weights, options = plugin_backbone
    with monkeypatch.context() as patch:  # as before weights were hashed
        patch.setattr(plan, "as_stored", lambda out, identity: identity.spellings()[-1])
        (earlier,) = run("Sound", **options)
    assert run("Sound", **options) == [earlier]
    weights.shift = 1.0
    assert run("Sound", **options)[0]["run_dir"] != earlier["run_dir"]


@pytest.mark.parametrize("other", [{"seeds": 1}, {"lr": 0.02}])
def test_another_runs_checkpoint_is_never_used(run, caplog, other):
    (own,) = run(worlds="closed")
    (foreign,) = run("csp", f"train.lr={other.get('lr', 5e-3)}", seeds=other.get("seeds", 0))
    checkpoint = Path(own["run_dir"], "checkpoint.safetensors")
    original = load(checkpoint.read_bytes())
    shutil.copy(Path(foreign["run_dir"], "checkpoint.safetensors"), checkpoint)
    with pytest.raises(WeightsError, match="belongs to another run"):
        czsl_bench.load(own["run_dir"])
    run()  # the open world is new, so the checkpoint is wanted
    assert "is another run's" in caplog.text
    torch.testing.assert_close(load(checkpoint.read_bytes()), original, atol=0, rtol=0)

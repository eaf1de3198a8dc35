"""Which recipe a run takes, and the feasibility scores that come with ut-zappos-rebuilt."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from shared_files import shared

import czsl_bench
from czsl_bench.errors import ConfigError
from czsl_bench.evaluation.feasibility_files import read_scores
from czsl_bench.recipes import resolve_recipe
from czsl_bench.registry import Registry
from czsl_bench.runs.feasibility import feasibility_file
from czsl_bench.training.build import method_class

REGISTRY = Registry()
METHODS = [entry.spec.name for entry in REGISTRY.entries("methods") if entry.is_built_in]


def recipe(method, dataset, kind=None):
    entry = REGISTRY.get("methods", method)
    card = REGISTRY.get("datasets", dataset).spec if dataset else None
    return resolve_recipe(REGISTRY, entry, method_class(entry).Config, card, {}, kind)


@pytest.mark.parametrize("method", METHODS)
def test_the_rebuilt_dataset_takes_the_papers_recipe_unasked(method):
    rebuilt = recipe(method, "ut-zappos-rebuilt")
    assert (rebuilt.kind, rebuilt.name) == ("paper", "ut-zappos")
    assert rebuilt == recipe(method, "ut-zappos")


def test_the_short_recipes_share_one_protocol():
    recipes = [recipe(method, "ut-zappos-rebuilt", "short") for method in METHODS]
    short = [each.config for each in recipes if each.kind == "short"]
    assert len(short) >= 13
    protocols = {(c.backbone.name, c.backbone.image_size, c.train.fraction) for c in short}
    assert protocols == {("siglip-b16", 128, 0.05)}


def test_each_kind_gives_its_own_settings():
    kinds = ("paper", "short", "general")
    recipes = [recipe("csp", "ut-zappos-rebuilt", kind) for kind in kinds]
    assert tuple(each.kind for each in recipes) == kinds
    assert [each.config.train.epochs for each in recipes] == [20, 4, 8]
    assert recipes[0].config.backbone.name == "clip-vit-l14"
    assert recipe("csp", "demo").kind == "short"
    assert recipe("csp", None).kind == "general"


@pytest.mark.parametrize(
    ("dataset", "kind", "offered"),
    [
        ("demo", "paper", "short or general"),
        ("ut-zappos", "short", "paper or general"),
        (None, "paper", "general"),
    ],
)
def test_a_recipe_that_a_dataset_lacks_is_refused_with_those_that_it_has(dataset, kind, offered):
    with pytest.raises(ConfigError, match=f"no {kind} recipe. Choose --recipe {offered}\\."):
        recipe("csp", dataset, kind)


def test_an_unknown_recipe_is_refused_before_torch_loads():
    code = (
        "import sys; from czsl_bench.cli import main; "
        "print(main(['run', '--methods', 'csp', '--recipe', 'papr']), 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.split() == ["2", "False"]
    assert "Did you mean 'paper'" in done.stderr


def test_a_run_says_and_records_its_recipe(toy_folder, tmp_path, caplog):
    caplog.set_level("INFO", "czsl_bench")
    (record,) = czsl_bench.run("clip", toy_folder, backbone="tiny-clip", out=tmp_path)
    assert record["recipe"]["kind"] == "general"
    assert "with the general recipe" in caplog.text


def test_the_shipped_feasibility_is_the_releases_to_the_last_bit():
    release = read_scores(shared("data/feasibility/ut-zappos.pt"))
    table = read_scores(feasibility_file("glove", SimpleNamespace(name="ut-zappos-rebuilt")))
    scores = [score for _, row in sorted(table.items()) for _, score in sorted(row.items())]
    assert torch.equal(torch.tensor(scores), release)

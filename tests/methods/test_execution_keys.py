"""A key that is left out of a run's hash moves no score beyond rounding."""

import golden_scores
import pytest
import torch
from building import Built

from czsl_bench import list_available
from czsl_bench.backbones import text
from czsl_bench.config import EXECUTION_KEYS
from czsl_bench.methods.parts import recompute
from czsl_bench.methods.parts.lora import add_lora
from czsl_bench.runtime.hardware import Compute
from czsl_bench.training.model import Model

OTHERWISE = {
    "memory_gb": 1e-4,
    "cache": False,
    "image_cache_gb": 0,
    "augmented_cache_gb": 0,
    "checkpoint_seconds": 0,
    "eval.batch_size": 8,
    "eval.pair_chunk": 11,
}
TESTED_ELSEWHERE = {"device", "workers", "trackers", "compile"}
METHODS = [i["name"] for i in list_available("methods") if i["plugin"] == "builtin-methods"]


def test_every_key_outside_the_hash_is_tried():
    assert OTHERWISE.keys() | TESTED_ELSEWHERE == EXECUTION_KEYS


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_with_all_dropout_on_they_move_no_score(name, toy_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(Model, "require_runnable", lambda *_: None)  # it refuses so small a budget
    settings = golden_scores.read(name)["settings"]
    settings |= {key: 0.2 for key in settings if key.endswith("dropout")}
    # The batch size is in the hash of a transductive method.
    others = OTHERWISE | ({"eval.batch_size": 128} if name == "tomcat" else {})
    usual = golden_scores.measure(name, toy_folder, tmp_path / "usual", settings)
    other = golden_scores.measure(name, toy_folder, tmp_path / "other", settings, others)
    assert golden_scores.movement(usual, other) <= golden_scores.TOLERANCE


def gradients_under_budgets(built):
    for memory in (2**33, 1):
        built.backbone.use(Compute(memory=memory))
        yield built.gradients()


@pytest.mark.parametrize(
    ("name", "key"), [("troika", "traction_dropout"), ("dfsp_bif", "fusion_dropout")]
)
def test_the_budget_moves_no_mask_that_takes_several_chunks(name, key, toy_folder, monkeypatch):
    built = Built(name, "tiny-clip", toy_folder, **{key: 0.3}).perturb()
    in_one_chunk, _ = built.gradients()
    monkeypatch.setattr(recompute, "_DROPOUT_CHUNK_BYTES", 2**18)
    ample, scarce = gradients_under_budgets(built)
    assert ample[0] != pytest.approx(in_one_chunk)
    torch.testing.assert_close(ample, scarce, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("kind", ["lora", "adapter"])
def test_the_budget_moves_no_mask_inside_the_text_tower(kind, toy_folder, monkeypatch):
    monkeypatch.setattr(text, "_DROPOUT_CHUNK_BYTES", 2**19)  # of four prompts
    built = Built("csp", "tiny-clip", toy_folder)
    tower = built.backbone.text
    if kind == "lora":
        built.method.lora = add_lora(tower.blocks, tower.width, rank=2, dropout=0.3)
    else:
        forward, dropout = tower.forward, torch.nn.Dropout(0.3)
        tower.forward = lambda *prompts: forward(*prompts, adapter=lambda _, __, h: dropout(h))
    torch.testing.assert_close(*gradients_under_budgets(built.perturb()), atol=1e-4, rtol=1e-3)

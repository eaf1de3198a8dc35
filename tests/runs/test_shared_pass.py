"""A method's own changes to the tower never reach the features that it caches for others."""

import gc
import weakref

import pytest

from czsl_bench.loading import inputs
from czsl_bench.loading.feature_cache import fill
from czsl_bench.methods.csp import CSP
from czsl_bench.runs import shared_pass


class Deep(CSP):
    def __init__(self, config, backbone, task):
        super().__init__(config, backbone, task)
        self.frozen_depth = len(backbone.image.blocks) - 1

    def encode(self, images):
        tower = self.backbone.image
        return super().encode(tower.pool(tower.blocks[-1](images)))


class Hooked(Deep):
    def __init__(self, config, backbone, task):
        super().__init__(config, backbone, task)
        backbone.image.blocks[-1].register_forward_hook(lambda block, given, x: x.flip(-1))


@pytest.mark.parametrize(("plugin", "is_shared"), [(Deep, True), (Hooked, False)])
def test_a_plugin_caches_for_others_only_if_its_tower_is_theirs(
    run, plugin, is_shared, tmp_path, monkeypatch
):
    monkeypatch.setenv("CZSL_BENCH_CACHE", str(tmp_path / "cache"))
    (alone,) = run("clip", "cache=false", worlds="closed", out=tmp_path / "alone")
    passes = []
    monkeypatch.setattr(inputs, "fill", lambda wanted, *more: passes.append(fill(wanted, *more)))
    _, after = run([plugin, "clip"], "train.epochs=0", worlds="closed")
    assert (after["curves"], after["validation"]) == (alone["curves"], alone["validation"])
    assert len(passes) == (2 if is_shared else 4)  # of the validation and the test split


def test_finding_the_depths_holds_one_model_at_a_time(run, monkeypatch):
    build, built, held = shared_pass.new_model, [], []

    def watched(*arguments):
        gc.collect()
        held.append(sum(reference() is not None for reference in built))
        model = build(*arguments)
        built.append(weakref.ref(model))
        return model

    monkeypatch.setattr(shared_pass, "new_model", watched)
    run("clip,csp", "train.epochs=0", worlds="closed")
    assert held == [0, 0]

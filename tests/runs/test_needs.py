"""What a method asks of a run: a backbone that suits it, another's training, and its grid."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from czsl_bench.errors import ConfigError, RunsFailed
from czsl_bench.methods.csp import CSP
from czsl_bench.methods.tomcat.method import TOMCAT


def weights(record):
    return load_file(f"{record['run_dir']}/checkpoint.safetensors")


@pytest.mark.parametrize(
    ("method", "backbone", "setting", "message"),
    [
        ("csp", "timm:resnet18", "method.dropout=0", "no text tower. Choose .*siglip2-b16"),
        ("msci", "tiny-clip", "method.merged_blocks=5", "8 image blocks.* need 10.*clip-vit-b16"),
        ("cams", "siglip-b16", "method.adapted_blocks=13", "from: clip-vit-l14, clip-vit-l14-336"),
    ],
)
def test_an_unsuitable_backbone_is_refused_at_planning(run, method, backbone, setting, message):
    with pytest.raises(ConfigError, match=message):
        run(method, setting, backbone=backbone, dry_run=True)


def test_new_views_are_refused_for_a_method_without_any(run):
    with pytest.raises(ConfigError, match="csp has none"):
        run("csp", "train.augment=true", "train.augmentation=views")


@pytest.mark.slow
def test_tomcat_reuses_its_base_and_trains_alike_without_one(run, no_training, tmp_path):
    (alone,) = run("tomcat", out=tmp_path / "alone")
    (base,) = run("tomcat_base")
    no_training()
    reused, other = (run("tomcat", *keys)[0] for keys in ([], ["method.queue_weight=9"]))
    for record in (alone, reused, other):
        torch.testing.assert_close(weights(record), weights(base), atol=0, rtol=0)
    assert (reused["transductive"], base["transductive"]) == (True, False)
    assert reused["worlds"] == alone["worlds"]
    scored = (np.load(f"{each['run_dir']}/images-closed.npz") for each in (other, base))
    assert not np.array_equal(*(each["breakpoints"] for each in scored))
    with pytest.raises(pytest.fail.Exception, match="trained"):
        run("tomcat", "method.adapter_width=8")


def test_a_change_to_training_that_would_be_ignored_is_refused(run):
    class Doubled(TOMCAT):
        def loss(self, batch):
            return 2 * super().loss(batch)

    with pytest.raises(RunsFailed, match="its own `loss` would have no effect"):
        run(Doubled)


@pytest.mark.parametrize("member", ["encode", "prepare", "scaled_cosine", "__init__"])
def test_so_is_any_other_member_that_training_could_use(run, member):
    changed = type("Changed", (TOMCAT,), {member: getattr(TOMCAT, member)})
    with pytest.raises(RunsFailed, match=f"its own `{member}` would have no effect"):
        run(changed)


@pytest.mark.slow
def test_work_that_a_grid_shares_is_done_once_and_changes_no_result(run):
    calls = {"Plain": 0, "Shared": 0}

    class Plain(CSP):
        weight, inference_grid = 0.0, {"weight": (0.0, 1.0, -3.0)}

        def cosines(self, encoded, prepared, columns):
            calls[type(self).__name__] += 1
            return super().score(encoded, prepared, columns)

        def score(self, encoded, prepared, columns):
            return self.fused(self.cosines(encoded, prepared, columns), columns)

        def fused(self, cosines, columns):
            return cosines + self.weight * (columns % 3)

    class Shared(Plain):
        def score(self, encoded, prepared, columns):
            return self.fused(self.once_for_grid(self.cosines, encoded, prepared, columns), columns)

    plain, shared = run([Plain, Shared], "eval.pair_chunk=8", "train.epochs=1")
    assert calls["Plain"] - calls["Shared"] == 2 * (2 + 3)  # two more points, in five chunks
    for field in ("worlds", "validation", "selection"):
        assert plain[field] == shared[field]

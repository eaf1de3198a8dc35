"""Every run finds out whether an image's scores depend on the other evaluated images."""

import shutil
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import torch
from building import Built
from checks.specimens import Sound, Unusual
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F

import czsl_bench
from czsl_bench.api import Needs, cosine
from czsl_bench.checks import check
from czsl_bench.data.layout import METADATA
from czsl_bench.errors import RunsFailed
from czsl_bench.registry import Registry
from czsl_bench.runtime.hardware import Compute
from czsl_bench.training.audit import audit
from czsl_bench.training.snapshot import restored_afterwards

pytestmark = pytest.mark.slow


class MixesTheBatch(Sound):
    def encode(self, images):
        return super().encode(images) - 0.5 * images.mean(dim=0)


class KeepsARunningMean(Sound):
    def add(self):
        self.mean = torch.zeros(self.width)  # not a buffer, so no checkpoint restores it

    def encode(self, images):
        centred = super().encode(images) - self.mean
        if not self.training:
            self.mean = 0.9 * self.mean + 0.1 * images.float().mean(dim=0)
        return centred


class LeavesBatchNormTraining(Sound):
    def add(self):
        self.norm = nn.BatchNorm1d(self.width)

    def encode(self, images):
        return self.norm.train()(super().encode(images))


class ReadsItsRow(Sound):
    def encode(self, images):
        return super().encode(images) * (-1) ** torch.arange(len(images))[:, None]


class MixesBehindZero(Sound):
    def encode(self, images):
        return images + self.adapter(images - images.mean(dim=0))


class AdaptsAFrozenNorm(Sound):
    frozen_depth = 8

    def encode(self, images):
        if not self.training:
            self.backbone.image.inner.ln_post.bias.data += 0.1 * images.float().mean(dim=(0, 1))
        return super().encode(self.backbone.image.pool(images))


class DropsInEvaluation(Sound):
    def encode(self, images):
        return F.dropout(super().encode(images), 0.3)


class FailsOnOneImage(Sound):
    def encode(self, images):
        return super().encode(images).squeeze()


class MinimisesEntropy(Sound):
    """Takes a gradient step on each evaluated batch, as test-time adaptation does."""

    @classmethod
    def needs(cls, config):
        return Needs(transductive=True)

    def add(self):
        self.shift = nn.Parameter(torch.zeros(self.width), requires_grad=False)
        self.adam = torch.optim.Adam([self.shift], lr=0.1)

    def score(self, encoded, prepared, columns):
        if not self.training:
            with torch.enable_grad():
                self.shift.requires_grad_(True)
                logits = 10 * cosine(encoded + self.shift, prepared)
                self.adam.zero_grad()
                F.cross_entropy(logits, logits.softmax(dim=1)).backward()
                self.adam.step()
        return 10 * cosine(encoded + self.shift, prepared[columns])


def breakpoints(record, world="closed"):
    return np.load(Path(record["run_dir"]) / f"images-{world}.npz")["breakpoints"]


@pytest.fixture
def backwards(toy_folder, tmp_path):
    folder = shutil.copytree(toy_folder, tmp_path / "backwards" / "toy")
    torch.save(torch.load(folder / METADATA)[::-1], folder / METADATA)
    return folder


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("method", "finding"),
    [
        (MixesTheBatch, "when other images share its batch"),
        (KeepsARunningMean, "after other images have been scored"),
        (LeavesBatchNormTraining, "when other images share its batch"),
        (ReadsItsRow, "when its batch is in another order"),
        (Unusual, None),
        (DropsInEvaluation, None),
        (FailsOnOneImage, None),
    ],
)
def test_a_run_marks_what_depends_on_other_images(run, caplog, method, finding, precision):
    (record,) = run(method, f"precision={precision}", "train.epochs=1", worlds="closed")
    assert record["audit"] == {"images": 6, "finding": finding}
    assert record["transductive"] == bool(finding)
    assert ("ranked apart" in caplog.text) == bool(finding)


@pytest.mark.parametrize("name", [item["name"] for item in czsl_bench.list_available("methods")])
def test_tomcat_is_the_only_built_in_method_that_is_marked(name, tiny, toy_folder):
    model = Built(name, tiny, toy_folder).perturb()
    expected = "as the method declares" if name == "tomcat" else None
    for precision in ("float32", "bfloat16"):
        model.backbone.place(Compute(precision=precision))
        worlds = [model.own_world] if model.own_world else ["closed", "open"]
        assert audit(model.scorer(), model.inputs(model.dataset.val), worlds).finding == expected


@pytest.mark.parametrize("method", [MixesBehindZero, KeepsARunningMean, MinimisesEntropy])
def test_a_marked_method_does_not_depend_on_the_order_of_the_records(run, backwards, method):
    settings = ["eval.batch_size=4"]
    (first,), (second,) = run(method, *settings), run(method, *settings, datasets=backwards)
    assert first["worlds"] == second["worlds"]
    assert breakpoints(first).tolist() == breakpoints(second)[::-1].tolist()


def test_the_test_before_training_does_not_hide_a_lack_of_memory(run, backwards):
    attempts = []

    class ShortOfMemoryAtFirst(MixesBehindZero):
        def encode(self, images):
            if len(attempts) < 5:  # as many as the smaller chunks are tried
                attempts.append(images)
                raise MemoryError
            return super().encode(images)

    with pytest.raises(RunsFailed, match="ran out of memory"):
        run(ShortOfMemoryAtFirst, datasets=backwards)


def test_the_batch_size_moves_a_score_only_where_it_moves_the_hash(run, tmp_path):
    def at(method, size):
        options = {"out": tmp_path / str(size), "worlds": "closed"}
        (record,) = run(method, f"eval.batch_size={size}", "eval.pair_chunk=3", **options)
        return record["config_hash"], breakpoints(record).tolist()

    assert at(MixesTheBatch, 1) == at(MixesTheBatch, 8)
    (one_hash, one), (other_hash, other) = at(MinimisesEntropy, 1), at(MinimisesEntropy, 8)
    assert one_hash != other_hash
    assert one != other


def test_each_split_and_world_starts_from_the_trained_state(run, tmp_path):
    (both,) = run(MinimisesEntropy, "eval.batch_size=4")
    (alone,) = run(MinimisesEntropy, "eval.batch_size=4", worlds="open", out=tmp_path / "alone")
    assert breakpoints(both, "open").tolist() == breakpoints(alone, "open").tolist()

    # A model that is built anew, and has seen no validation image, gives the recorded result.
    _, registry = Registry().with_methods(MinimisesEntropy)
    found = czsl_bench.predict(both["run_dir"], split="test", top=99, registry=registry)
    bias = both["selection"]["closed"]["bias"]["exact"]
    for each, breakpoint in zip(found, breakpoints(both), strict=True):
        is_right = breakpoint > bias if each["truth"]["seen"] else breakpoint < bias
        assert (each["rank"] == 1) == is_right


def test_frozen_weights_that_adapt_unannounced_are_restored_too(run, tmp_path):
    (both,), (alone,) = (
        run(AdaptsAFrozenNorm),
        run(AdaptsAFrozenNorm, worlds="closed", out=tmp_path),
    )
    assert both["transductive"]
    assert breakpoints(both).tolist() == breakpoints(alone).tolist()


def test_validating_leaves_no_trace_in_training(run):
    (often,) = run(LeavesBatchNormTraining, worlds="closed")
    (once,) = run(LeavesBatchNormTraining, "train.validate_every=2", worlds="closed")
    often, once = (load_file(Path(r["run_dir"]) / "last-state.st") for r in (often, once))
    assert often["now/norm.num_batches_tracked"] == 6
    assert torch.equal(often["now/norm.running_mean"], once["now/norm.running_mean"])


def test_label_order_is_another_experiment_on_the_same_model(run, no_training):
    (shuffled,) = run(MinimisesEntropy, "eval.batch_size=4")
    no_training()
    (by_label,) = run(MinimisesEntropy, "eval.batch_size=4", "eval.order=labels")
    assert shuffled["config_hash"] != by_label["config_hash"]
    assert breakpoints(shuffled).tolist() != breakpoints(by_label).tolist()


def test_a_snapshot_restores_containers_in_place(toy_folder):
    method = Built("csp", "tiny-clip", toy_folder).method
    queue = method.queue = deque([1], maxlen=2)
    method.table, before = {"sum": np.zeros(2)}, method.vocabulary.clone()
    with restored_afterwards(method), torch.no_grad():
        queue.extend([2, 3])
        method.table["sum"] += 1
        method.vocabulary += 1
        method.added = True
    assert method.queue is queue
    assert (list(queue), method.table["sum"].tolist()) == ([1], [0, 0])
    assert torch.equal(method.vocabulary, before)
    assert not hasattr(method, "added")


def test_check_tests_what_a_transductive_method_promises():
    report = check(MinimisesEntropy, backbone="tiny-clip")
    assert report, report
    assert "restart" in {finding.check for finding in report.findings}

    shown = []

    class RemembersOutside(MinimisesEntropy):
        def encode(self, images):
            shown.append(len(images) == 3)  # the last batch of a split
            return super().encode(images) + sum(shown)

    failed = {finding.check for finding in check(RemembersOutside, backbone="tiny-clip").failures}
    assert "restart" in failed


def test_dcdas_switch_attends_across_the_batch(tiny, toy_folder):
    model = Built("dcda_prg", tiny, toy_folder, gnn_hidden=8, attend_across_batch=True).perturb()
    assert model.needs.transductive
    images = model.images(range(6))
    scores = model.scores(images)
    torch.testing.assert_close(model.scores(images.flip(0)).flip(0), scores, atol=1e-5, rtol=0)
    assert (model.scores(images[:3]) - scores[:3]).abs().max() > 1e-3

import pytest
import torch
from checks import faulty, specimens

from czsl_bench.api import MethodSpec
from czsl_bench.checks import check

pytestmark = pytest.mark.slow


def on_micro(method):
    return check(method, backbone="micro", registry=specimens.micro_registry())


def failed(report):
    return {finding.check for finding in report.failures}


@pytest.mark.parametrize(
    ("method", "checks", "words"),
    [
        (faulty.Transposed, "scores", "shape (14, 7), and the expected shape is (7, 14)"),
        (faulty.MasksWithInfinity, "scores", "in the open world are NaN or infinite"),
        (faulty.IgnoresTheImage, "scores", "Every image gets the same scores"),
        (faulty.Crashes, "scores", "return self.adapter(images[:, 1:])"),
        (faulty.DropsInEvaluation, "repeat", "training=self.training"),
        (faulty.MixesBehindMask, "batch", "mixes the images of a batch"),
        (faulty.MixesBehindGrid, "batch", "when an image is scored alone"),
        (faulty.NormalisesTheChunk, "chunks", "when the columns come in chunks"),
        (faulty.SortsThePairs, "order", "the same pairs in another order"),
        (faulty.SlicesTheColumns, "order", "when `columns` is shuffled"),
        (faulty.DetachesTheLoss, "training", "without detaching it"),
        (faulty.RootOfZero, "training", "loss is NaN or infinite"),
        (faulty.RareRootOfZero, "gradients", "the gradient of rare is NaN"),
        (faulty.HasADeadLayer, "gradients", "no gradient reaches spare.weight, spare.bias"),
        (faulty.MultipliesByZero, "gradients", "no gradient reaches adapter.weight"),
        (faulty.ForgetsAGroup, "gradients", "uses adapter.weight, built as trainable"),
        (
            faulty.SharesTheBackbone,
            "frozen cache",
            "Training changes backbone.image.inner.pos_embed",
        ),
        (faulty.Climbs, "loss", "does not point downhill"),
        (faulty.UnseededStart, "seed", "between two runs with one seed"),
        (faulty.LooseScale, "checkpoint", "no checkpoint holds (scale)"),
        (faulty.LooseMargin, "checkpoint", "when training resumes"),
        (faulty.KeepsOldFeatures, "checkpoint", "on going back an epoch"),
        (
            faulty.HidesATrainedBlock,
            "cache gradients",
            "frozen_depth='pooled' covers backbone.image",
        ),
        (faulty.HooksTheTrunk, "cache", "Scores change"),
        (faulty.DropsInTheTrunk, "cache", "The loss changes"),
        (faulty.BendsTheTrunksGradient, "cache", "The gradient of attrs"),
    ],
)
def test_a_fault_fails_its_own_check_and_no_other(method, checks, words):
    report = on_micro(method)
    assert not report
    assert failed(report) == set(checks.split()), report
    assert words in str(report)
    assert f"Method {method.__name__!r} of plugin 'checks.faulty'" in str(report)


def test_an_adapter_at_zero_cannot_hide_that_it_mixes_the_batch(tiny):
    assert failed(check(faulty.MixesBehindZero, backbone=tiny)) == {"batch"}


def test_mixing_is_caught_even_if_training_never_opens_the_adapter():
    class NeverTrains(faulty.MixesBehindZero):
        def loss(self, batch):
            return torch.zeros(())

    assert failed(on_micro(NeverTrains)) == {"batch", "training"}


def test_a_batch_as_long_as_the_tokens_is_tried():
    (failure,) = check(faulty.GuessesTheLayout, backbone="tiny-clip").failures
    assert "in a batch of 17 images, as many as tokens" in failure.seen


def test_the_text_towers_own_chunks_are_tried():
    (failure,) = check(faulty.MixesPromptsOfAChunk, backbone="tiny-siglip").failures
    assert "under a small memory budget" in failure.seen


def test_unseeded_noise_in_training_is_caught():
    assert "seed" in failed(on_micro(faulty.UnseededTraining))


def test_each_world_of_a_per_world_method_is_checked():
    failures = on_micro(faulty.MixesInOpenWorld).failures
    assert [(failure.world, failure.check) for failure in failures] == [("open", "batch")]


@pytest.mark.parametrize("rate", [1e-12, 1e4])
def test_an_unusual_but_honest_method_passes_at_any_recipe_rate(rate):
    report = on_micro(
        MethodSpec("unusual", specimens.Unusual, recipe={"defaults": {"train.lr": rate}})
    )
    assert {finding.status for finding in report.findings} == {"passed"}, report

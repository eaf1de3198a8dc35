from dataclasses import replace

import pytest
import torch
from building import Built
from torch.nn import functional as F
from torch.testing import assert_close

from czsl_bench.methods.tomcat.adaptation import Adaptation, AdaptationConfig
from czsl_bench.training.checkpoints import trained_state


@pytest.fixture
def build(toy_folder):
    return lambda name="tomcat", **keys: Built(name, "tiny-clip", toy_folder, **keys).perturb()


def test_without_a_rate_or_queues_it_is_its_base(build):
    assert_close(build(test_lr=0, queue_weight=0).scores(), build("tomcat_base").scores())


def test_a_score_depends_on_earlier_images_and_not_on_later_ones(build):
    built = build(test_lr=1e-2, queue_weight=0)
    images = built.images()
    scores = built.scores(images)
    assert_close(built.scores(images[:3]), scores[:3])
    assert not torch.allclose(built.scores(images[1:])[-1], scores[-1], atol=1e-3)


def test_the_first_image_gains_the_queue_weight_on_its_best_pair(build):
    base = build("tomcat_base").scores()[0]
    assert_close(build().scores()[0], base + 1.25 * F.one_hot(base.argmax(), 20))


def test_a_queue_keeps_its_three_lowest_entropies():
    state = Adaptation(torch.eye(5), 1.0, AdaptationConfig())
    state.remember(4, torch.ones(5), 9.0)
    for v, entropy in zip(torch.eye(5), (3.0, 1.0, 5.0, 2.0, 0.5), strict=True):
        state.remember(2, v, entropy)
    assert state.queued.tolist() == [4, 2]
    assert_close(state.means[1], torch.tensor([0, 1, 0, 1, 1]) / 3)


def test_neither_validation_nor_labels_move_a_test_score_and_the_base_stays_put(build):
    built = build(test_lr=1e-2)
    scorer, weights = built.scorer(), trained_state(built.method)

    def scores(split):
        return torch.cat([x for _, x in scorer.scores(built.inputs(split), scorer.setting("open"))])

    test = built.dataset.test
    first = scores(test)
    scores(built.dataset.val)
    assert torch.equal(scores(replace(test, labels=test.labels.flip(0))), first)
    assert_close(trained_state(built.method), weights, atol=0, rtol=0)

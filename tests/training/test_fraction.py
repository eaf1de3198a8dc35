from collections import Counter
from pathlib import Path

import pytest
import torch

import czsl_bench
from czsl_bench.config import TrainConfig
from czsl_bench.data.layout import Split
from czsl_bench.errors import ConfigError
from czsl_bench.reporting.leaderboard import render

SIZES = {0: 200, 1: 30, 2: 2}  # images by attribute


@pytest.fixture
def split():
    labels = torch.tensor([(attr, 0) for attr, size in SIZES.items() for _ in range(size)])
    images = tuple(f"{i}.jpg" for i in range(len(labels)))
    return Split("train", Path(), images, labels, labels.unique(dim=0))


def test_each_pair_keeps_its_share_and_at_least_one(split):
    kept = split.fraction(0.1)
    assert Counter(kept.labels[:, 0].tolist()) == {0: 20, 1: 3, 2: 1}
    rows = [split.images.index(image) for image in kept.images]
    assert torch.equal(kept.labels, split.labels[rows])


def test_a_smaller_share_is_part_of_a_larger(split):
    tiny, small, whole = (set(split.fraction(share).images) for share in (0.01, 0.3, 1))
    assert tiny < small < whole == set(split.images)


def test_shots_are_nested_and_part_of_any_share_that_is_as_large(split):
    one, four = split.fraction(1, 1), split.fraction(1, 4)
    assert Counter(four.labels[:, 0].tolist()) == {0: 4, 1: 4, 2: 2}
    assert set(one.images) < set(four.images) < set(split.fraction(0.9).images)
    assert Counter(split.fraction(0.1, 4).labels[:, 0].tolist()) == {0: 4, 1: 3, 2: 1}
    with pytest.raises(ConfigError, match=r"train\.shots=0"):
        TrainConfig(shots=0)


def test_a_run_takes_so_many_shots_and_is_ranked_apart(toy_folder, tmp_path):
    options = {"backbone": "tiny-clip", "worlds": "closed", "out": tmp_path}
    whole, two = (
        czsl_bench.run("csp", toy_folder, overrides=["train.epochs=1", *more], **options)[0]
        for more in ([], ["train.shots=2"])
    )
    assert (whole["train_images"], two["train_images"]) == (27, 18)
    assert render([whole, two]).count("### ") == 2
    assert len(czsl_bench.predict(two["run_dir"], split="test")) == 21


def test_the_order_of_the_records_does_not_matter(split):
    backwards = split.select(range(len(split) - 1, -1, -1))
    assert set(backwards.fraction(0.1).images) == set(split.fraction(0.1).images)


@pytest.mark.parametrize("fraction", [0, -0.1, 1.01, float("nan")])
def test_a_fraction_out_of_range_is_refused(fraction):
    with pytest.raises(ConfigError, match="above 0 and at most 1"):
        TrainConfig(fraction=fraction)


def test_a_run_trains_on_the_share_and_is_ranked_apart(toy_folder, tmp_path):
    def run(fraction):
        settings = {"train.epochs": 1, "train.fraction": fraction}
        options = {"backbone": "tiny-clip", "worlds": "closed", "out": tmp_path}
        return czsl_bench.run("csp", toy_folder, overrides=settings, **options)[0]

    whole, third = run(1), run(0.33)
    assert (whole["train_images"], third["train_images"]) == (27, 9)
    assert whole["split_hash"] == third["split_hash"]
    titles = [line for line in render([whole, third]).splitlines() if line.startswith("###")]
    assert ["33% of the training images" in title for title in titles] == [True, False]
    assert len(czsl_bench.predict(third["run_dir"], split="test")) == 21

"""How often a command takes an image through the frozen tower, and what `--estimate` foresees."""

import json
import shutil
from collections import Counter

import pytest

import czsl_bench
from czsl_bench.backbones.image import OpenClipImageTower
from czsl_bench.cli import main
from czsl_bench.errors import RunsFailed
from czsl_bench.loading.cache_folder import augmented_root, features_root, used_bytes
from czsl_bench.runs.estimate import timing
from czsl_bench.training.scorer import Scorer

IMAGES, TRAIN = 27 + 17 + 21, 27
SETTINGS = {"train.epochs": 2, "precision": "float32", "workers": 0}


@pytest.fixture
def passes(tmp_path, monkeypatch):
    """Counts each photo's passes from the start of the tower, in an empty cache."""
    monkeypatch.setenv("CZSL_BENCH_CACHE", str(tmp_path / "cache"))
    counts, embed = Counter(), OpenClipImageTower.embed

    def counting(tower, pixels):
        counts.update(image.numpy().tobytes() for image in pixels if image.any())
        return embed(tower, pixels)

    monkeypatch.setattr(OpenClipImageTower, "embed", counting)
    return counts


@pytest.fixture
def run(toy_folder, tmp_path):
    def call(methods, out, settings=None, **options):
        return czsl_bench.run(
            methods,
            toy_folder,
            backbone="tiny-clip",
            worlds="closed",
            out=tmp_path / out,
            overrides=SETTINGS | (settings or {}),
            **options,
        )

    return call


def figures(records):
    return {r["method"]: (r["worlds"], r["validation"], r["curves"]) for r in records}


def test_a_grid_of_two_depths_passes_each_image_once_and_scores_as_without_a_cache(run, passes):
    records = run("dcda_prg,csp", "cached")
    assert list(passes.values()) == [1] * IMAGES
    assert figures(records) == figures(run("dcda_prg,csp", "plain", {"cache": False}))


def test_a_larger_fraction_encodes_only_the_added_images(run, passes):
    (third,) = run("csp", "out", {"train.fraction": 0.34})
    assert passes.total() == IMAGES - TRAIN + third["train_images"] < IMAGES
    run("csp", "out")
    assert list(passes.values()) == [1] * IMAGES


def test_runs_of_one_seed_share_their_augmented_features(run, passes):
    augmented = {"train.augment": True, "train.augmentation": "crop"}
    cold = run("csp", "cold", augmented)
    assert passes.total() == IMAGES + TRAIN  # two epochs
    run("coop", "cold", augmented | {"train.batch_size": 5, "train.fraction": 0.7})
    warm = run("csp", "warm", augmented)
    assert passes.total() == IMAGES + TRAIN
    none = run("csp", "none", augmented | {"cache": False})
    assert figures(cold) == figures(warm) == figures(none)


@pytest.mark.parametrize("augment", [False, True])
def test_an_estimate_writes_nothing_and_foresees_the_cache(
    run, passes, augment, tmp_path, monkeypatch
):
    monkeypatch.setattr(timing, "_MOST_REPEATS", 2)
    monkeypatch.setattr("czsl_bench.runs.estimate.estimator._STATE_COPIES", 0)
    settings = {"train.augment": augment, "image_cache_gb": 0}
    estimates = run("dfsp_t2i,csp", "out", settings, estimate=True)
    assert not (tmp_path / "out").exists()
    assert not features_root().exists()
    assert all(each["seconds"] > 0 and each["memory_bytes"] > 0 for each in estimates)
    run("dfsp_t2i,csp", "out", settings)
    used = used_bytes(features_root()) + used_bytes(augmented_root())
    assert sum(each["disk_bytes"] for each in estimates) == pytest.approx(used, rel=0.1)
    finished = run("dfsp_t2i,csp", "out", settings, estimate=True)
    assert [(each["status"], each["seconds"]) for each in finished] == [("finished", 0)] * 2


def test_an_estimate_counts_on_no_augmented_features_beyond_their_budget(run, passes, monkeypatch):
    monkeypatch.setattr(timing, "_MOST_REPEATS", 2)
    monkeypatch.setattr("czsl_bench.runs.estimate.estimator._STATE_COPIES", 0)
    settings = {"train.augment": True, "image_cache_gb": 0}
    run("dfsp_t2i", "out", settings)
    one_seed = used_bytes(augmented_root())
    settings["augmented_cache_gb"] = 2.1 * one_seed / 2**30
    estimates = run("dfsp_t2i", "out", settings, seeds="1,2", estimate=True)
    assert [each["disk_bytes"] > 0 for each in estimates] == [True, False]
    run("dfsp_t2i", "out", settings, seeds="1,2")
    assert used_bytes(augmented_root()) == pytest.approx(2 * one_seed, rel=0.01)


def test_an_estimate_validates_epochs_with_the_method_that_trains(run, monkeypatch):
    """TOMCAT adapts to each test image, which its base does not do while it trains."""
    monkeypatch.setattr(timing, "_MOST_REPEATS", 2)
    evaluate, adapts = Scorer.evaluate, []

    def noting(scorer, *arguments):
        adapts.append(scorer.transductive)
        return evaluate(scorer, *arguments)

    monkeypatch.setattr(Scorer, "evaluate", noting)
    run("tomcat", "out", estimate=True)
    assert adapts == [False] * 2 + [True] * 3  # an epoch and the selection twice, then the test


@pytest.mark.parametrize("method", ["gde", "compcos"])
def test_a_method_that_fits_or_trains_per_world_has_an_estimate(toy_folder, tmp_path, method):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timing, "_MOST_REPEATS", 2)
        (estimate,) = czsl_bench.run(
            method, toy_folder, backbone="tiny-clip", out=tmp_path / "out", estimate=True
        )
    assert estimate["seconds"] > 0
    assert not (tmp_path / "out").exists()


def test_the_command_prints_an_estimate_as_a_table_or_as_json(
    toy_folder, passes, capsys, monkeypatch
):
    monkeypatch.setattr(timing, "_MOST_REPEATS", 2)
    command = ["run", "--methods", "clip", "--datasets", str(toy_folder), "--estimate"]
    assert main([*command, "--backbone", "tiny-clip"]) == 0
    assert "hours" in capsys.readouterr().out
    assert main([*command, "--backbone", "tiny-clip", "--json"]) == 0
    (estimate,) = json.loads(capsys.readouterr().out)
    assert estimate["published"] is None
    assert estimate["disk_bytes"] > 0


def test_an_estimate_has_no_published_figure_for_another_split(toy_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "_MOST_REPEATS", 2)
    monkeypatch.setattr("czsl_bench.runs.estimate.estimator.published_metrics", pytest.fail)
    namesake = shutil.copytree(toy_folder, tmp_path / "UT_Zappos")
    (estimate,) = czsl_bench.run("clip", namesake, backbone="tiny-clip", estimate=True)
    assert estimate["published"] is None


def test_a_cache_that_takes_no_files_is_named_with_the_ways_out(run, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CZSL_BENCH_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(RunsFailed, match=r"CZSL_BENCH_CACHE.*cache=false"):
        run("clip", "out")

"""A masked open world of an earlier release is never passed off as current."""

import json

import pytest

import czsl_bench
from czsl_bench.errors import ConfigError


@pytest.fixture
def stale(copy):
    record = json.loads((copy / "result.json").read_text())
    thresholds = {"standard": 0.5, "exact": 0.5}
    record["feasibility"] = {"source": "backbone", "name": "tiny-clip", "thresholds": thresholds}
    record["feasibility"]["masked_pairs_win"] = False
    (copy / "result.json").write_text(json.dumps(record))
    return copy


@pytest.mark.parametrize(
    "use",
    [
        lambda run: czsl_bench.compare(run, world="open"),
        lambda run: czsl_bench.load(run, world="open"),
        lambda run: czsl_bench.predict(run, split="test", world="open"),
        lambda run: czsl_bench.retrieve(run, "wet tree", world="open"),
        lambda run: czsl_bench.plot("gallery", run, run / "gallery.png", world="open"),
    ],
    ids=["compare", "load", "predict", "retrieve", "plot"],
)
def test_it_is_refused_with_the_way_to_score_it_again(stale, use):
    with pytest.raises(ConfigError, match=r"masked pairs could still win.*its `run` command"):
        use(stale)


def test_compare_keeps_the_closed_world_and_says_why_the_open_is_gone(stale, runs, caplog):
    assert list(czsl_bench.compare(runs["clip"]["run_dir"], stale)["worlds"]) == ["closed"]
    assert f"Only the closed world is compared. The open world of {stale}" in caplog.text

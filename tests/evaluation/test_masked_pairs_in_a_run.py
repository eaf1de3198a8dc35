import pytest

import czsl_bench
from czsl_bench.registry import Registry
from czsl_bench.training.build import method_class


@pytest.mark.slow
@pytest.mark.parametrize(("shift", "flagged"), [(-500, True), (500, False)])
def test_a_run_flags_zeros_that_beat_its_scores(
    shift, flagged, toy_folder, tmp_path, monkeypatch, caplog
):
    clip = method_class(Registry().get("methods", "clip"))
    score = clip.score
    monkeypatch.setattr(clip, "score", lambda *arguments: score(*arguments) + shift)
    overrides = ["device=cpu", "precision=float32", "eval.threshold=2"]
    (record,) = czsl_bench.run(
        "clip", toy_folder, backbone="tiny-clip", out=tmp_path, overrides=overrides
    )
    assert record["feasibility"]["masked_pairs_win"] is flagged
    assert ("a masked pair scores 0" in caplog.text) is flagged

import argparse
import json
import logging
import tracemalloc

import numpy as np
import pytest

from czsl_bench.cli import score
from czsl_bench.errors import ConfigError, DataError
from czsl_bench.evaluation import npz, score_file

MASK = {"feasibility": np.array([0, 0.1, 0.9, 0], np.float32), "threshold": 0.5}
UNMASKED, MASKED = [2, 0.5, 1, -1, np.inf], [3, 0.5, np.inf, -1, -1]


@pytest.fixture
def save(tiny, tmp_path):
    def write(saver=np.savez, **changes):
        arrays = {name: value for name, value in (tiny | changes).items() if value is not None}
        saver(tmp_path / "scores.npz", **arrays)
        return tmp_path / "scores.npz"

    return write


@pytest.mark.parametrize("saver", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "g"])
@pytest.mark.parametrize("cells", [1, 15])
def test_every_layout_gives_the_same_result(tiny, save, saver, order, dtype, cells, monkeypatch):
    monkeypatch.setattr(npz, "BLOCK_CELLS", cells)
    scores, labels = tiny["scores"].astype(dtype, order), tiny["labels"].astype("u1", order)
    assert score_file(save(saver, scores=scores, labels=labels)).breakpoints.tolist() == UNMASKED


def test_the_matrix_is_never_whole_in_memory(tiny, save, monkeypatch):
    monkeypatch.setattr(npz, "BLOCK_CELLS", 2**15)
    scores = np.random.default_rng(0).random((1000, 2500), np.float32)
    names, pairs = np.arange(50).astype(str), np.indices((50, 50)).reshape(2, -1).T
    labels = np.tile(tiny["labels"], (200, 1))
    path = save(attrs=names, objs=names, pairs=pairs, labels=labels, scores=scores)
    tracemalloc.start()
    try:
        score_file(path, "open")
        assert tracemalloc.get_traced_memory()[1] < scores.nbytes / 4
    finally:
        tracemalloc.stop()


def test_the_default_world_follows_the_file_and_is_logged(save, caplog):
    caplog.set_level(logging.INFO, "czsl_bench")
    path = save(**MASK)
    path.with_suffix(".json").write_text('{"world": "closed", "topk": 2}')
    assert score_file(path).breakpoints.tolist() == MASKED
    assert "open world" in caplog.text
    assert score_file(path, "closed").breakpoints.tolist() == UNMASKED
    assert score_file(save()).thresholds is None
    assert "closed world" in caplog.text


@pytest.mark.parametrize(
    ("changes", "world", "message"),
    [
        ({"objs": ["cat", "dog", "elk"]}, "open", "Only 4 of the 2 × 3 pairs"),
        ({"eval_pairs": [[0, 1]]}, "closed", "2 labels are in neither"),
        ({"feasability": [0, 1, 1, 0]}, "open", "unknown arrays feasability"),
    ],
)
def test_a_doubtful_file_is_scored_with_a_warning(save, caplog, changes, world, message):
    caplog.set_level(logging.WARNING, "czsl_bench")
    score_file(save(**changes), world)
    assert message in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": None, "objs": None}, "lacks objs, labels"),
        ({"attrs": np.array(["dry", "wet"], object)}, "Can't read `attrs`"),
        ({"attrs": ["dry", "dry"]}, "distinct strings"),
        ({"attrs": "dry"}, "flat array"),
        ({"labels": np.zeros((5, 2))}, "`labels` is float64"),
        ({"labels": np.arange(5)}, r"shape \(5,\)"),
        ({"labels": np.zeros((0, 2), int)}, "empty"),
        ({"labels": np.zeros((5, 2), int)}, "no unseen images"),
        ({"pairs": [[1, 1], [1, 2], [2, 1], [2, 2]]}, "count from 0"),
        ({"scores": np.zeros((4, 5))}, r"Save floats of shape \(5, 4\)"),
        ({"scores": np.zeros((5, 4), object)}, "`scores` is object"),
        ({"scores": np.zeros((5, 4), complex)}, "`scores` is complex"),
        ({"scores": np.full((5, 4), np.nan)}, "is nan"),
        ({"scores": np.full((5, 4), 1e300)}, "is inf in float32"),
        (MASK | {"threshold": None}, "no `threshold`"),
        (MASK | {"feasibility": None}, "no `feasibility`"),
        (MASK | {"threshold": [0.1, 0.2]}, "one finite number"),
        (MASK | {"threshold": np.nan}, "one finite number"),
        (MASK | {"threshold": "0.5"}, "one finite number"),
        (MASK | {"feasibility": list("abcd")}, "one float for each column"),
        (MASK | {"feasibility": 0.5}, "4 columns"),
    ],
)
def test_a_malformed_file_is_refused_by_name(save, changes, message):
    with pytest.raises(DataError, match=f"scores.npz: .*{message}"):
        score_file(save(**changes), "open")


@pytest.mark.parametrize("saver", [np.savez, np.savez_compressed])
def test_damage_is_refused_or_harmless(save, saver):
    path = save(saver, **MASK)
    whole = path.read_bytes()
    for size in (0, 10, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(DataError):
            score_file(path)
    for place in range(0, len(whole), 5):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x11]) + whole[place + 1 :])
        try:
            result = score_file(path)
        except DataError:
            continue
        assert result.breakpoints.tolist() == MASKED


def test_a_wrong_path_or_option_is_refused(save, tmp_path):
    for path in (tmp_path, tmp_path / "absent.npz"):
        with pytest.raises(DataError, match="Give the path"):
            score_file(path)
    with pytest.raises(ConfigError, match="Top-k is 0"):
        score_file(save(), topk=0)


def run(*argv):
    parser = argparse.ArgumentParser()
    score.add_arguments(parser)
    return score.execute(parser.parse_args(map(str, argv)))


def test_the_command_prints_percentages(save, capsys):
    assert run(save()) == 0
    *_, standard, exact = capsys.readouterr().out.splitlines()
    assert " ".join(standard.split()) == "standard 100.00 66.67 40.00 33.33 80.00 60.00"
    assert " ".join(exact.split()) == "exact 100.00 66.67 57.14 50.00"


def test_the_command_passes_its_options_on_and_prints_json(save, capsys):
    path = save(**MASK)
    assert run(path, "--world", "closed", "--topk", 2, "--json") == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed == score_file(path, "closed", 2).metrics
    assert printed not in (score_file(path, "closed").metrics, score_file(path, topk=2).metrics)

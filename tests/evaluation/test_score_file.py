import argparse
import json
import logging
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest
from naive_evaluator import NaiveEvaluator

from czsl_bench.cli import score
from czsl_bench.config import EvalConfig
from czsl_bench.errors import ConfigError, DataError
from czsl_bench.evaluation import npz, score_file

MASK = {"feasibility": np.array([0, 0.1, 0.9, 0], np.float32), "threshold": 0.5}
UNMASKED, MASKED = [2, 0.5, 1, -1, np.inf], [3, 0.5, np.inf, -1, -1]


@pytest.fixture
def save(tiny, tmp_path):
    def write(saver=np.savez, file="scores.npz", **changes):
        arrays = {name: value for name, value in (tiny | changes).items() if value is not None}
        saver(tmp_path / file, **arrays)
        return tmp_path / file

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
    scores = np.random.default_rng(0).random((2000, 2500), np.float32)
    names, pairs = np.arange(50).astype(str), np.indices((50, 50)).reshape(2, -1).T
    labels = np.tile(tiny["labels"], (400, 1))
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
        ({"scores": np.full((5, 4), np.inf)}, "is inf in float32"),
        ({"scores": np.tile([-np.inf, 1, 2, -np.inf], (5, 1))}, "Image 0 .* all but 0 of the seen"),
        (MASK | {"scores": np.tile([1, 2, -np.inf, 3], (5, 1))}, "is -inf.*before any mask"),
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
@pytest.mark.slow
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


def test_damage_is_refused_under_another_compression(tiny, tmp_path):
    path = tmp_path / "scores.npz"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_LZMA) as archive:
        for name, values in tiny.items():
            with archive.open(f"{name}.npy", "w") as file:
                np.save(file, values)
    assert score_file(path).breakpoints.tolist() == UNMASKED
    whole = path.read_bytes()
    path.write_bytes(whole[:48] + b"\xff" * 20 + whole[68:])  # within the first array
    with pytest.raises(DataError, match="Can't read `attrs`"):
        score_file(path)


def test_a_wrong_path_or_option_is_refused(save, tmp_path):
    for path in (tmp_path, tmp_path / "absent.npz"):
        with pytest.raises(DataError, match="Give the path"):
            score_file(path)
    with pytest.raises(ConfigError, match="Top-k is 0"):
        score_file(save(), topk=0)


@pytest.fixture
def logits():
    """The arrays of a file of 160 images and 4 × 4 pairs, with a fair model's float64 logits."""
    pairs = np.indices((4, 4)).reshape(2, -1).T
    true_columns = np.arange(160) % 16
    return {
        "attrs": list("abcd"),
        "objs": list("wxyz"),
        "pairs": pairs,
        "train_pairs": pairs[pairs.sum(axis=1) % 4 < 2],
        "eval_pairs": pairs,
        "labels": pairs[true_columns],
        "scores": np.random.default_rng(0).normal(size=(160, 16)) + 2 * np.eye(16)[true_columns],
    }


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)


SPOILED = {
    "likelihoods": (lambda x: np.exp(x - 200), "underflow in float32"),
    "negative": (lambda x: -np.exp(-x - 200), "underflow in float32"),
    "some rows": (lambda x: np.exp(x - 200 * (np.arange(160) < 20)[:, None]), "underflow"),
    "saturated softmax": (lambda x: softmax(60 * x), "underflow in float32"),
    "large offset": (lambda x: x + 1e9, "become equal in float32"),
    "near one": (lambda x: 1 + 1e-9 * x, "become equal in float32"),
    "huge": (lambda x: np.exp(x + 200), "is inf in float32"),
    "hugely negative": (lambda x: -np.exp(200 - x), "-inf in float32"),
}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("kind", SPOILED)
def test_float64_scores_that_float32_spoils_are_refused(logits, save, kind, order, monkeypatch):
    monkeypatch.setattr(npz, "BLOCK_CELLS", 800)
    spoil, message = SPOILED[kind]
    scores = np.asarray(spoil(logits["scores"]), order=order)
    with pytest.raises(DataError, match=message):
        score_file(save(**logits | {"scores": scores}))


@pytest.mark.parametrize("topk", [1, 3])
def test_the_refusal_quotes_the_figure_of_the_float64_values(logits, save, topk):
    true = score_file(save(**logits), topk=topk).metrics["exact"]
    with pytest.raises(DataError) as refusal:
        score_file(save(**logits | {"scores": logits["scores"] * 1e-80}), topk=topk)
    assert any(f"{name} from {100 * true[name]:.2f} to" in str(refusal.value) for name in true)


@pytest.mark.skipif(np.finfo("g").tiny == np.finfo("f8").tiny, reason="needs a wider long double")
def test_long_doubles_that_float64_spoils_are_refused(logits, save):
    with pytest.raises(DataError, match=r"does not fit float64 \(underflow"):
        score_file(save(**logits | {"scores": np.exp(logits["scores"].astype("g") - 2000)}))


HARMLESS = {
    "logits": lambda x: x,
    "probabilities": softmax,
    "one decimal": lambda x: x.round(1),
    "losers underflow": lambda x: np.where(x < -1, np.exp(x - 200), np.exp(x)),
}


@pytest.mark.parametrize("kind", HARMLESS)
def test_other_float64_scores_count_as_their_float32_copy(logits, save, kind):
    scores = HARMLESS[kind](logits["scores"])
    expected = score_file(save(**logits | {"scores": scores.astype("f4")})).metrics
    assert score_file(save(**logits | {"scores": scores})).metrics == expected


def test_minus_infinity_is_a_mask(logits, save, caplog):
    scores = np.where(logits["scores"] < -1, -np.inf, logits["scores"])
    scores[0, 0] = -np.inf  # image 0's own pair
    result = score_file(save(**logits | {"scores": scores}))
    NaiveEvaluator(logits | {"scores": scores.astype("f4")}, "closed", 1).check(result)
    assert result.breakpoints[0] == -np.inf
    assert f"{np.isinf(scores).sum()} scores" in caplog.text


def test_a_mask_of_finite_scores_is_named_too(logits, save, caplog):
    score_file(save(**logits))
    assert "mask" not in caplog.text
    logits["scores"][:, 2] = -1e10
    score_file(save(**logits))
    assert "1 of the 16 candidate pairs score the same for any image" in caplog.text


@pytest.mark.parametrize(
    ("name", "descr", "shape"),
    [
        ("labels", "<i8", (2**26, 2)),
        ("labels", "|u1", (2**21, 2)),
        ("pairs", "<i8", (2**26, 2)),
        ("train_pairs", "<i8", (2**20, 2**20)),
        ("attrs", "<U100000000", (2,)),
        ("feasibility", "<f4", (2**30,)),
    ],
)
def test_a_huge_array_is_refused_from_its_header(save, name, descr, shape):
    path = save(**{name: None})
    with zipfile.ZipFile(path, "a") as archive, archive.open(f"{name}.npy", "w") as file:
        header = {"descr": descr, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)  # there is nothing more to read
    with pytest.raises(DataError, match=f"`{name}` has the shape .* the limits are"):
        score_file(path)


def test_a_git_lfs_pointer_is_named(tmp_path):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9000\n"
    (tmp_path / "scores.npz").write_text(pointer)
    with pytest.raises(DataError, match="git lfs pull"):
        score_file(tmp_path / "scores.npz")


def test_the_threshold_is_chosen_on_validation_and_not_on_test(logits, save):
    seen = logits["pairs"].sum(axis=1) % 4 < 2
    feasibility = np.where(seen, 0, np.linspace(0.1, 0.9, 16)).astype("f4")
    test = logits | {"feasibility": feasibility, "scores": np.exp(logits["scores"]).astype("f4")}
    rows = (seen | (feasibility > 0.5))[np.arange(160) % 16]  # validation gains from a mask
    val = test | {"labels": test["labels"][rows], "scores": test["scores"][rows]}
    on_val, on_test = NaiveEvaluator(val, "open", 1), NaiveEvaluator(test, "open", 1)
    chosen = {mode: on_val.search(mode) for mode in ("standard", "exact")}
    assert chosen["standard"] != on_test.search("standard")
    result = score_file(save(**test, threshold=0.8), val=save(file="val.npz", **val))
    on_test.check(result, chosen)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "are the same"),
        ({"train_pairs": [[0, 0]]}, "differ in `train_pairs`, first at 'wet dog'"),
        ({"pairs": [[1, 1], [0, 1], [1, 0], [0, 0]]}, "differ in `pairs`"),
    ],
)
def test_a_validation_file_that_does_not_fit_is_refused(save, changes, message):
    with pytest.raises(DataError, match=message):
        score_file(save(**MASK), val=save(file="val.npz", **MASK, **changes))


def test_a_huge_topk_is_refused_before_torch_is_imported():
    script = (
        "import sys; from czsl_bench.cli import main; "
        "print(main(['score', 'absent.npz', '--topk', '5000']), 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["2", "False"]
    assert "Set it to 100 or less" in done.stderr
    with pytest.raises(ConfigError, match=r"eval\.topk=5000 is not allowed"):
        EvalConfig(topk=5000)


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

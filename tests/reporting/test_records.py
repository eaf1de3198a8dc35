import copy
import json

import pytest

from czsl_bench import run
from czsl_bench.errors import DataError
from czsl_bench.records import read_record
from czsl_bench.reporting.leaderboard import leaderboard, render


def _paths(value, path=()):
    for key, inner in value.items():
        yield (*path, key)
        if isinstance(inner, dict):
            yield from _paths(inner, (*path, key))


@pytest.mark.slow
def test_any_damaged_field_is_refused_or_harmless(record):
    """No format may crash on a record that passes the check."""
    refused = set()
    for *parents, key in _paths(record()):
        for wrong in ("missing", None, "text", -1, float("nan"), [], [[]], {}, True):
            damaged = holder = copy.deepcopy(record(seed=1))
            for parent in parents:
                holder = holder[parent]
            holder[key] = wrong
            if wrong == "missing":
                del holder[key]
            try:
                for format in ("html", "csv"):
                    render([damaged, record(lr=0.5)], format)
            except DataError:
                refused.add(key)
    assert {"AUC", "seed", "pretrained", "split_hash", "threshold", "seen"} <= refused


@pytest.mark.parametrize("auc", [20.0, -0.1, float("nan"), "0.2", True, None])
def test_a_metric_must_be_a_fraction(record, save, auc):
    damaged = record()
    damaged["worlds"]["open"]["exact"]["AUC"] = auc
    with pytest.raises(DataError, match=r"a\.json is not a whole .* worlds\.open\.exact\.AUC is"):
        read_record(save("a.json", damaged))


@pytest.mark.parametrize("content", ["", "[]", "null", '{"format": 1', "[" * 100_000], ids=len)
def test_a_file_that_is_no_record_is_named(save, content):
    with pytest.raises(DataError, match=r"a\.json is not a whole result record"):
        read_record(save("a.json", content))


def test_a_record_needs_a_world(record):
    with pytest.raises(DataError, match="worlds is missing or wrong"):
        render([record(worlds=[])])


def test_a_newer_record_asks_for_an_upgrade(save):
    with pytest.raises(DataError, match="newer czsl-bench"):
        read_record(save("a.json", {"format": 2}))


def test_a_list_redirected_by_powershell_is_read(record, tmp_path):
    (tmp_path / "runs.json").write_text(json.dumps([record()]), "utf-16")
    assert leaderboard("runs.json") == render([record()])


@pytest.mark.slow
def test_the_trainers_records_make_a_table(toy_folder, grids):
    records = run("clip", toy_folder, backbone="tiny-clip", overrides=["precision=float32"])
    text = leaderboard()
    assert text == render(records) == leaderboard(records)
    (cells,) = grids(text)[1].values()
    assert cells[1] == f"{100 * records[0]['worlds']['open']['standard']['S']:.1f}"
    assert "RANDOM WEIGHTS" in text

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from shared_files import shared

from czsl_bench.data.word_vectors import read_word_vectors
from czsl_bench.errors import DataError
from czsl_bench.evaluation.feasibility import feasibility_from_vectors, load_feasibility

TRAIN = torch.tensor([[0, 0], [1, 1]])
VALUES = torch.tensor([0, 0.5, -0.25, 0.75, 0, 0.125])


def test_feasibility_by_hand():
    """The attributes' cosine is 0.6; the objects' are 0 (0, 1), −1 (0, 2) and 0 (1, 2)."""
    attrs, objs = torch.tensor([[2.0, 0], [3, 4]]), torch.tensor([[1.0, 0], [0, 5], [-2, 0]])
    feasibility = feasibility_from_vectors(attrs, objs, TRAIN)
    # Object 2 is seen with no attribute, so its attribute term is −1.
    torch.testing.assert_close(feasibility, torch.tensor([0, 0.3, -1, 0.3, 0, -0.5]))


def test_mit_states_matches_the_published_scores():
    folder = shared("data/splits/mit-states/compositional-split-natural")
    lists = [np.loadtxt(folder / f"{split}_pairs.txt", str) for split in ("train", "val", "test")]
    attrs, objs = (sorted(set(names.tolist())) for names in np.concatenate(lists).T)
    train = torch.tensor([(attrs.index(attr), objs.index(obj)) for attr, obj in lists[0]])
    vectors = read_word_vectors(shared("data/word-vectors/mit-states.txt"), attrs + objs)
    computed = feasibility_from_vectors(vectors[: len(attrs)], vectors[len(attrs) :], train)
    stored = load_feasibility(shared("data/feasibility/mit-states.pt"), 115, 245, train)
    torch.testing.assert_close(computed, stored, rtol=0, atol=1e-4)


@pytest.mark.parametrize("value", [0, torch.nan])
def test_a_vector_with_no_direction_is_refused(value):
    with pytest.raises(DataError, match="object 1"):
        feasibility_from_vectors(torch.eye(2), torch.tensor([[1.0, 0], [value, 0]]), TRAIN)


def test_a_training_pair_outside_the_vocabulary_is_refused():
    with pytest.raises(DataError, match="outside the 2 attributes × 3 objects"):
        feasibility_from_vectors(torch.eye(2), torch.eye(3), torch.tensor([[2, 0]]))


def test_each_form_of_file_loads(tmp_path):
    torch.save({"feasibility": VALUES}, tmp_path / "dict.pt")
    torch.save(VALUES.half(), tmp_path / "bare.pt")
    np.save(tmp_path / "table.npy", VALUES.double().view(2, 3).numpy())
    for name in ("dict.pt", "bare.pt", "table.npy"):
        torch.testing.assert_close(load_feasibility(tmp_path / name, 2, 3, TRAIN), VALUES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VALUES[:4], "2 attributes × 3 objects"),
        (VALUES.view(3, 2), r"shape \(3, 2\)"),
        (VALUES.roll(1), "another split or order"),
        (VALUES.view(2, 3).T.flatten(), "marks 2 pairs with 0, but only 1 of the 2"),
        (VALUES.index_fill(0, torch.tensor([4]), 0.5), "another split or order"),
        (VALUES * 0, "every pair the feasibility 0"),
        (VALUES.log(), "NaN"),
        ({"scores": VALUES}, "no float tensor"),
        ({"feasibility": argparse.Namespace()}, "more than numbers"),
    ],
)
def test_a_file_for_something_else_is_refused(tmp_path, content, message):
    torch.save(content, tmp_path / "f.pt")
    with pytest.raises(DataError, match=message):
        load_feasibility(tmp_path / "f.pt", 2, 3, TRAIN)


@pytest.mark.parametrize("name", ["f.pt", "f.npy"])
def test_a_missing_or_damaged_file_is_refused(tmp_path, name):
    with pytest.raises(DataError, match="Check the path"):
        load_feasibility(tmp_path / name, 2, 3, TRAIN)
    (tmp_path / name).write_text("<html>Not found</html>")
    with pytest.raises(DataError, match="damaged"):
        load_feasibility(tmp_path / name, 2, 3, TRAIN)


@pytest.mark.parametrize(
    ("stored", "used", "note"),
    [
        (VALUES + 1, [0, 1.5, 0.75, 1.75, 0, 1.125], "also scores training pairs"),
        (VALUES.relu(), [0, 0.5, 0, 0.75, 0, 0.125], "gives 0 to 1 unseen pairs"),
        (torch.tensor([1.0, 0, 0, 0, 1, 1]), [0, 0, 0, 0, 0, 1], "gives 0 to 3 unseen pairs"),
    ],
)
def test_a_file_with_other_zeros_is_used_with_a_note(tmp_path, caplog, stored, used, note):
    torch.save(stored, tmp_path / "f.pt")
    assert load_feasibility(tmp_path / "f.pt", 2, 3, TRAIN).tolist() == used
    assert note in caplog.text


ATTRS, OBJS = ("dark_blue", "old"), ("car", "cat", "hat")
BY_ATTR = {"Dark blue": {"car": 9, "cat": 0.5, "hat": -0.25}, "old": {"hat": 0.125, "car": 0.75}}
SAVE = {
    "f.npy": np.save,
    "f.pt": lambda path, table: torch.save(table, path),
    "f.json": lambda path, table: path.write_text(json.dumps(table)),
}


def by_obj(number=float):
    table = defaultdict(dict)
    for attr, row in BY_ATTR.items():
        for obj, score in row.items():
            table[obj][attr] = number(score)
    return table


def load_by_name(path, table, attrs=ATTRS, objs=OBJS):
    SAVE[path.name](path, table)
    return load_feasibility(path, len(attrs), len(objs), TRAIN, attrs, objs)


@pytest.mark.parametrize("name", SAVE)
@pytest.mark.parametrize("table", [BY_ATTR, dict(by_obj())], ids=["by attribute", "by object"])
def test_scores_by_name_are_read_either_way_round(tmp_path, name, table):
    assert load_by_name(tmp_path / name, table).equal(VALUES)


@pytest.mark.parametrize("number", [np.float32, np.float64])
def test_a_pickled_dict_may_hold_numpy_numbers(tmp_path, number):
    assert load_by_name(tmp_path / "f.npy", by_obj(number)).equal(VALUES)


def test_unusable_scores_by_name_are_refused(tmp_path):
    path = tmp_path / "f.json"
    with pytest.raises(DataError, match="no score for 1 of the unseen pairs, first 'old hat'"):
        load_by_name(path, BY_ATTR | {"old": {"car": 1}})
    with pytest.raises(DataError, match="no number"):
        load_by_name(path, BY_ATTR | {"old": {"car": "high"}})
    with pytest.raises(DataError, match="could be the objects or the attributes"):
        load_by_name(path, {"a": {"b": 1}, "b": {"a": 2}}, "ab", "ab")


def test_a_pickled_dict_never_runs_code(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(DataError, match="more than numbers and names"):
        load_by_name(tmp_path / "f.npy", {"car": {"old": Touches()}})
    assert not (tmp_path / "ran").exists()

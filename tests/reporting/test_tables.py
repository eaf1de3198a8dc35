import random

import pytest

from czsl_bench.errors import DataError
from czsl_bench.reporting.leaderboard import render

CLOSED = {"worlds": ["closed"]}


def test_seeds_give_a_mean_and_its_standard_error(record, grids):
    records = [record(seed=i, auc=auc) for i, auc in enumerate([0.1, 0.2, 0.6])]
    closed, opened = grids(render(records))
    # The deviations are -20, -10 and 30, so the error is sqrt(1400 / 2 / 3).
    assert closed == {"csp": ["3", "60.0 ± 15.3", "50.0 ± 15.3", "40.0 ± 15.3", "30.0 ± 15.3"]}
    assert opened["csp"][-1] == "15.0 ± 7.6"
    assert grids(render(records, metric="exact"))[0]["csp"][-1] == "31.0 ± 15.3"


@pytest.mark.parametrize(
    ("aucs", "expected"),
    [
        ([0.09, 0.4, 0.2], {"b": "**40.0**", "c": "<u>20.0</u>", "a": "9.0"}),
        ([0.4, 0.4001, 0.2], {"b": "**40.0**", "a": "**40.0**", "c": "20.0"}),
        ([0.0142, 0.0139, 0.0], {"a": "**1.42**", "b": "<u>1.39</u>", "c": "0.00"}),
    ],
)
def test_rows_are_ordered_and_ranked_as_printed(record, grids, aucs, expected):
    records = [record(name, auc=auc) for name, auc in zip("abc", aucs, strict=True)]
    closed = grids(render(records))[0]
    assert [(name, cells[-1]) for name, cells in closed.items()] == list(expected.items())


@pytest.mark.parametrize(
    ("field", "value", "shown"),
    [
        ("dataset", "other", "other"),
        ("split_hash", "other", "cards (split other)"),
        ("content_hash", "other", "cards (images other)"),
        ("backbone", "other", "other, 128 px"),
        ("image_size", 224, "224 px"),
        ("topk", 3, "top-3"),
        ("config", {"train": {"shots": 4}, "eval": {"threshold": None}}, "128 px, 4-shot"),
        ("protocol", 2, "protocol 2"),
        ("pretrained", False, "RANDOM WEIGHTS"),
    ],
)
def test_runs_that_are_not_comparable_share_no_ranking(record, field, value, shown):
    assert "**" in render([record("a"), record("b", auc=0.3)])
    text = render([record("a"), record("b", auc=0.3, **{field: value})])
    assert "**" not in text
    assert shown in text


@pytest.mark.parametrize(
    "other",
    [
        {"feasibility": {"source": "none", "name": None}},
        {
            "feasibility": {
                "source": "backbone",
                "name": "other",
                "masked_images": {"standard": 0, "exact": 0},
            }
        },
        {"config": {"eval": {"threshold": 0.0}}},
    ],
)
def test_feasibility_splits_the_open_ranking_only(record, grids, other):
    closed, *opened = grids(render([record("a"), record("b", **other)]))
    assert set(closed) == {"a", "b"}
    assert sorted(map(list, opened)) == [["a"], ["b"]]


def test_datasets_sit_side_by_side_with_their_own_seed_counts(record, grids):
    records = [record(dataset="cgqa", seed=seed, auc=0.1) for seed in (0, 1)]
    records += [record(dataset="mit-states"), record("clip", dataset="cgqa", auc=0.05)]
    closed = grids(render(records))[0]
    assert closed["csp"][:5] == ["1/2", "50.0", "40.0", "30.0", "20.0"]
    assert closed["clip"][:6] == ["1", "–", "–", "–", "–", "<u>35.0</u>"]


def test_a_seed_without_a_world_counts_only_in_the_other(record, grids):
    closed, opened = grids(render([record(), record(seed=1, **CLOSED), record("a", **CLOSED)]))
    assert (closed["csp"][0], opened["csp"][0]) == ("2", "1")
    assert "a" not in opened


def test_two_configs_are_two_rows_named_by_what_differs(record, grids):
    closed = grids(render([record(lr=0.1, auc=0.3), record(lr=0.2)]))[0]
    assert {name: cells[-1] for name, cells in closed.items()} == {
        "csp (train.lr=0.1)": "30.0",
        "csp (train.lr=0.2)": "20.0",
    }
    alike = grids(render([record(config_hash="x"), record(config_hash="y")]))[0]
    assert list(alike) == ["csp (config x)", "csp (config y)"]


def test_a_label_means_one_config_in_both_worlds(record, grids):
    _, opened = grids(render([record(lr=0.1, **CLOSED), record(lr=0.2)]))
    assert list(opened) == ["csp (train.lr=0.2)"]


def test_a_run_found_twice_counts_once(record):
    assert render([record(**CLOSED), record(), record()]) == render([record()])


def test_two_results_for_one_run_are_refused(record):
    with pytest.raises(DataError, match="record 1 and record 2 give different closed-world"):
        render([record(), record(auc=0.3)])


def test_marks_and_selection_rules_are_explained(record, grids):
    def changed(**changes):
        return {"recipe": {"changes": changes}}

    text = render(
        [
            record("a", unseen_pairs_in_training=True, side_information=["word vectors"]),
            record("b", augmentation=None, **changed(**{"train.epochs": 2})),
            record("c", selection={"rule": "own world"}, **changed(**{"train.lr": 0.5})),
            record("d", augmentation=None, trained_parameters=0, **changed(device="cpu")),
        ]
    )
    assert list(grids(text)[0]) == ["a † ‡", "b §1 °", "c §2", "d"]
    for note in ("‡ side information: word vectors", "§2 recipe changed: train.lr=0.5"):
        assert note in text
    assert "closed world; for c: own world." in " ".join(text.split())


def test_what_holds_for_every_row_is_said_once(record, grids):
    shared = {"side_information": ["word vectors"], "augmentation": None}
    records = [record("a", unseen_pairs_in_training=True, **shared), record("b", **shared)]
    text = render([*records, record("c", trained_parameters=0, **shared)])
    assert list(grids(text)[0]) == ["a †", "b", "c"]
    assert text.count("word vectors") == text.count("without augmentation") == 1


def test_rows_of_one_precision_look_alike_whether_it_was_set_or_resolved(record, grids):
    overridden = {"recipe": {"changes": {"precision": "float32"}}}
    resolved = record("a", precision="float32")
    text = render([resolved, record("b", precision="float32", **overridden), record("unstated")])
    assert list(grids(text)[0]) == ["a", "b", "unstated"]
    assert "precision" not in text


def test_a_note_names_the_precisions_of_rows_that_differ(record):
    precisions = {"a": "float32", "b": "bfloat16", "c": "float32", "unstated": None}
    text = render([record(name, precision=precision) for name, precision in precisions.items()])
    assert "- The rows differ in precision: bfloat16 for b; float32 for a, c.\n" in text


def test_a_mark_names_its_dataset_unless_it_holds_for_all(record, grids):
    text = render([record(dataset="a"), record(dataset="b", augmentation=None)])
    assert list(grids(text)[0]) == ["csp °"]
    assert "- ° trained without augmentation (b)\n" in text


@pytest.mark.parametrize("format", ["markdown", "latex", "csv", "html"])
def test_output_does_not_depend_on_the_order_of_records(record, format):
    rng = random.Random(0)
    records = [
        record(method, dataset=dataset, seed=seed, lr=lr, auc=rng.random() / 2)
        for method in "ab"
        for dataset in "wxyz"
        for seed in range(3)
        for lr in (0.1, 0.2)
    ]
    records.append({**records[0], "cost": {**records[0]["cost"], "wall_seconds": 5}})
    expected = render(records, format)
    assert render(records[::-1], format) == expected
    assert render(rng.sample(records, len(records)), format) == expected

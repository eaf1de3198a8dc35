"""Whatever a record says against a figure shows in every format."""

import csv
import html
import random
import re

import pytest

from czsl_bench.records import Record
from czsl_bench.reporting.aggregate import summarise
from czsl_bench.reporting.leaderboard import render

AUDITED = {"audit": {"images": 16, "finding": None}}
LABEL_ORDER = {"config": {"eval": {"threshold": None, "order": "labels"}}, "transductive": True}
FACTS = [
    ({"protocol": 2}, "protocol 2", "protocol", "2"),
    ({"transductive": True}, "Transductive", "transductive", "True"),
    (LABEL_ORDER, "Label order, not ranked", "eval_order", "labels"),
    ({"audit": None}, "Not audited", "audited", "False"),
    ({"external": True}, "other code made the scores", "external", "True"),
    (
        {"flaws": {"leaked": 3, "unusable": 0, "skipped": 0}},
        "leaked images: 3",
        "flaws_leaked",
        "3",
    ),
    ({"imported": {"file": "best.pt", "sha256": "ab"}}, "elsewhere", "imported", "best.pt@ab"),
    ({"standard_split": False}, "not the standard split", "standard_split", "False"),
    ({"backbone_tuned": True}, "Tuned backbone", "backbone_tuned", "True"),
    ({"candidates": {"open": 1920}}, "1,920 candidate pairs", "candidates", "1920"),
    ({"prompt": "a photo of x y"}, "a photo of x y", "prompt", "a photo of x y"),
    ({"tuning": {"trials": 20, "keys": []}}, "search of 20 trials", "tuning_trials", "20"),
]


def aucs(grid):
    return [(label, cells[-1]) for label, cells in grid.items()]


def lines(records):
    return list(csv.DictReader(render(records, "csv").splitlines()))


@pytest.mark.parametrize(("fields", "phrase", "column", "value"), FACTS)
def test_every_format_shows_the_fact(record, fields, phrase, column, value):
    plain, marked = record(**AUDITED), record(**AUDITED | fields)
    for format in ("markdown", "latex", "html"):
        assert phrase in html.unescape(render([marked], format))
        assert phrase not in render([plain], format)
    assert lines([marked])[-1][column] == value
    assert lines([plain])[-1][column] != value
    assert "U+" not in render([marked], "latex")


@pytest.mark.slow
def test_a_curve_plot_shows_the_facts(record, tmp_path):
    from czsl_bench.reporting.plots.curves import draw_curves

    runs = [record(f"m{i}", **fields) for i, (fields, *_) in enumerate(FACTS)]
    entries = summarise([("", Record.model_validate(run)) for run in runs], "standard")
    draw_curves([e for e in entries if e.ranking.world == "open"], tmp_path / "curves.svg")
    svg = (tmp_path / "curves.svg").read_text("utf-8")
    text = " ".join(re.findall("<!-- (.*) -->", svg)).lower()
    assert [phrase for _, phrase, *_ in FACTS if phrase.lower() not in text] == []


def test_groups_of_images_get_a_table_of_their_own(record, grids):
    def run(seed, accuracy):
        groups = {"seen": 0.5, "unseen_pair": 0.4, "unseen_attr": accuracy}
        return record(seed=seed, worlds=["closed"], groups={"closed": groups})

    records = [run(0, 0.1), run(1, 0.3), record("without", worlds=["closed"])]
    _, groups = grids(render(records))
    assert groups == {"csp": ["2", "50.0 ± 0.0", "40.0 ± 0.0", "20.0 ± 10.0", "–", "–"]}
    assert [line["accuracy_unseen_attr"] for line in lines(records)] == ["20.0", ""]
    assert all("Unseen attribute" in render(records, format) for format in ("latex", "html"))


def test_each_section_is_ranked_on_its_own(record, grids):
    frozen, tuned = {"backbone_tuned": False}, {"backbone_tuned": True}
    records = [
        record("a", auc=0.1, **frozen),
        record("b", auc=0.2, **frozen),
        record("c", auc=0.3, **tuned),
        record("d", auc=0.4, **tuned),
        record("old", auc=0.45),
        record("e", auc=0.5, transductive=True, **frozen),
        record("f", auc=0.55, **LABEL_ORDER),
        record("g", auc=0.6, **LABEL_ORDER),
    ]
    assert aucs(grids(render(records))[0]) == [
        ("*Frozen backbone*", ""),
        ("b", "**20.0**"),
        ("a", "<u>10.0</u>"),
        ("*Tuned backbone*", ""),
        ("d", "**40.0**"),
        ("c", "<u>30.0</u>"),
        ("*Backbone tuning not recorded*", ""),
        ("old", "45.0"),
        ("*Transductive, frozen backbone*", ""),
        ("e", "50.0"),
        ("*Label order, not ranked*", ""),
        ("f", "55.0"),
        ("g", "60.0"),
    ]


def test_one_transductive_seed_marks_its_row(record, grids):
    closed = grids(render([record(), record(seed=1, transductive=True)]))[0]
    assert list(closed) == ["*Transductive*", "csp"]


def test_the_batch_size_tells_only_transductive_runs_apart(record, grids):
    def labels(transductive):
        configs = [{"eval": {"threshold": None, "batch_size": size}} for size in (1, 64)]
        runs = [record(seed=i, config=c, transductive=transductive) for i, c in enumerate(configs)]
        return list(grids(render(runs))[0])

    assert labels(False) == ["csp"]
    assert labels(True)[1:] == ["csp (eval.batch_size=1)", "csp (eval.batch_size=64)"]


def test_versions_of_a_method_share_no_row(record, grids):
    closed = grids(render([record(), record(auc=0.3, method_version=2)]))[0]
    assert aucs(closed) == [("csp (version 1)", "20.0"), ("csp (version 2)", "30.0")]


def test_only_the_best_setting_on_validation_is_ranked(record, grids):
    records = [
        record(lr=1, auc=0.6, val=0.1),
        record(lr=2, auc=0.2, val=0.3),
        record(lr=3, auc=0.65, val=0.2),
        record("rival", auc=0.4),
    ]
    text = render(records)
    assert aucs(grids(text)[0]) == [
        ("rival", "**40.0**"),
        ("csp (train.lr=2) ¶", "<u>20.0</u>"),
        ("csp (train.lr=1)", "60.0"),
        ("csp (train.lr=3)", "65.0"),
    ]
    assert "3 settings of csp" in text and "¶ chosen on validation among 3 settings" in text
    closed = [(row["settings"], row["ranked"]) for row in lines(records)[:3]]
    assert closed == [("3", "False"), ("3", "True"), ("3", "False")]


def test_without_validation_scores_no_setting_is_ranked(record):
    text = render([record(lr=1, auc=0.6), record(lr=2, val=0.3), record("rival")])
    assert "**" not in text and "no row is ranked for csp" in text


def test_other_weights_under_one_backbone_name_get_their_own_table(record):
    def titles(*hashes):
        text = render([record(f"m{i}", backbone_hash=each) for i, each in enumerate(hashes)])
        return [line for line in text.splitlines() if line.startswith("###")]

    assert titles("abc", "abc", None) == titles(None)
    first, second = titles("abc", "def")
    assert "siglip-b16 (weights abc)" in first and "siglip-b16 (weights def)" in second


def test_rows_that_were_not_audited_are_named(record):
    assert "Not audited: all measured rows." in render([record(), record("a")])
    assert "Not audited: csp." in render(
        [record(), record(seed=1, **AUDITED), record("a", **AUDITED)]
    )


@pytest.mark.parametrize("metric", ["standard", "exact"])
def test_an_open_world_of_the_earlier_mask_is_left_out(record, grids, caplog, metric):
    old = record("old", auc=0.4)
    del old["feasibility"]["masked_images"]
    unmasked = record("unmasked", feasibility={"source": "none", "name": None})
    blocks = grids(render([old, record(), unmasked], metric=metric))
    assert [list(rows) for rows in blocks] == [["old", "csp", "unmasked"], ["csp"], ["unmasked"]]
    assert "left out: 1, first in record 1" in caplog.text
    caplog.clear()
    render([old, unmasked | {"method": "old", "config_hash": "repeated"}])
    assert not caplog.text


def test_a_run_that_is_scored_again_after_an_upgrade_stays_one_row(record, grids):
    def run(auc, feasibility, method, **fields):
        config = {"method": method, "eval": {"threshold": None, "feasibility": feasibility}}
        return record(auc=auc, config=config, lr=auc, worlds=["closed"], **fields)

    later = {"started": "2025-01-01T00:00:00", "code_hash": "released"}
    old, new = run(0.3, "backbone", {}), run(0.2, "none", {"added": 1}, **later)
    assert aucs(grids(render([old, new]))[0]) == [("csp", "20.0")]
    overridden = new | {"recipe": {"changes": {"method.added": 1}}}
    assert len(grids(render([old, overridden]))[0]) == 2


def test_a_mask_is_stated_with_the_images_that_it_removes(record):
    def masked(method, seed, threshold, share):
        mask = {"source": "glove", "name": None, "thresholds": {"standard": threshold, "exact": 0}}
        shares = {"masked_images": {"standard": share, "exact": 0}}
        return record(method, seed=seed, feasibility=mask | shares)

    records = [masked("a", 0, 0.53, 0.339), masked("b", 0, 0.4, 0), masked("b", 1, 0.52, 0.2)]
    for format in ("markdown", "html"):
        assert "0.40 to 0.52 (0.0 to 20.0%) for b; 0.53 (33.9%) for a." in render(records, format)
    opened = [(row["threshold"], row["masked_images"]) for row in lines(records)[1::2]]
    assert opened == [("0.53", "33.9"), ("0.4 0.52", "10.0")]


def test_what_one_record_says_of_a_dataset_holds_for_older_ones(record):
    text = render([record("old"), record("new", standard_split=False)])
    assert "Every measured row: not the standard split" in text


@pytest.fixture
def in_order(record):
    def in_order(order, method="csp", **fields):
        fields = {"images_hash": "any order", "config_hash": f"{order} config"} | fields
        return record(method, content_hash=order, **fields)

    return in_order


def test_the_same_records_in_another_order_are_one_dataset(in_order, grids):
    records = [in_order("forward"), in_order("reverse")]
    records += [in_order("reverse", "old", images_hash=None, auc=0.1)]
    closed, _ = grids(render(records))
    assert closed["csp"] == ["1", "**50.0**", "**40.0**", "**30.0**", "**20.0**"]
    assert closed["old"][-1] == "<u>10.0</u>"


def test_a_seed_that_ran_on_two_orders_counts_once(in_order, grids):
    records = [in_order("forward", auc=0.1), in_order("reverse", auc=0.3)]
    records += [in_order("reverse", seed=1, auc=0.4)]
    assert grids(render(records))[0]["csp"][::4] == ["2", "30.0 ± 10.0"]
    assert "its mean counts" in render(records)
    shuffled = random.Random(1).sample(records, 3)
    assert render(shuffled, "csv") == render(records[::-1], "csv") == render(records, "csv")


def test_other_settings_on_another_order_stay_apart(in_order, grids):
    closed, _ = grids(render([in_order("forward", lr=1), in_order("reverse", lr=2)]))
    assert list(closed) == ["csp (train.lr=1)", "csp (train.lr=2)"]


def test_outside_scores_are_no_setting_of_the_measured_method_of_their_name(record):
    records = [record(val=0.1), record(lr=9, auc=0.1, val=0.5, external=True)]
    lines = list(csv.DictReader(render(records, "csv").splitlines()))
    assert {(line["variant"], line["ranked"]) for line in lines} == {("", "True")}
    assert {line["wall_seconds"] for line in lines if line["external"] == "True"} == {""}

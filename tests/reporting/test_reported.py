import csv

import pytest
from shared_files import shared

from czsl_bench.reporting.formats.markdown import markdown
from czsl_bench.reporting.leaderboard import render
from czsl_bench.reporting.papers.match import published_metrics
from czsl_bench.reporting.papers.read import shipped_figures
from czsl_bench.reporting.tables.quoted import reported_tables

PAPER = {"dataset": "mit-states", "backbone": "clip-vit-l14", "image_size": 224}


def test_every_figure_is_shown_with_its_backbone_and_none_is_ranked(grids):
    tables = list(reported_tables())
    counts = [sum(bool(r) for b in t.blocks for row in b.rows for r in row.results) for t in tables]
    assert counts == [65, 16, 2, 114, 3, 33]
    text = markdown(tables)
    assert "**" not in text and "<u>" not in text
    assert grids(text)[0]["CSP"][:5] == ["CLIP ViT-L/14", "46.6", "49.9", "36.3", "19.4"]


@pytest.mark.parametrize("name", ["dcda-table1", "frontier"])
def test_a_shipped_table_matches_its_source(name):
    with shared(f"papers/{name}.csv").open() as file:
        expected = [row[:8] for row in csv.reader(file)][1:]
    assert expected == [
        [r.world, r.dataset, r.method, r.backbone, *(cell.value for cell in r.cells)]
        for r in shipped_figures(name)
    ]


def test_a_run_shows_its_distance_from_its_published_figure(record, grids):
    measured, _, closed, opened = grids(render([record(**PAPER)]))
    assert measured == {"csp": ["1", "50.0", "40.0", "30.0", "20.0"]}
    assert closed == {
        "CSP, reported": ["DCDA, Table 1", "46.6", "49.9", "36.3", "19.4"],
        "csp, difference": ["DCDA, Table 1", "+3.4", "-9.9", "-6.3", "+0.6"],
    }
    assert opened["csp, difference §"][-1] == "+4.3"


def test_each_source_gives_its_own_difference(record):
    text = render([record("dfsp_t2i", worlds=["closed"], **PAPER)], "csv")
    assert [(row["kind"], row["S"]) for row in csv.DictReader(text.splitlines())] == [
        ("measured", "50.0"),
        ("difference", "3.1"),
        ("difference", "3.2"),
        ("reported", "46.9"),
        ("reported", "46.8"),
    ]


@pytest.mark.parametrize("format", ["markdown", "csv"])
def test_another_setting_gets_no_published_figure(record, format):
    others = [{"backbone": "clip-vit-b32"}, {"image_size": 112}, {"topk": 2}, {"pretrained": False}]
    others += [{"standard_split": False, "split_hash": "other"}]
    others += [{"flaws": {"leaked": 1, "unusable": 0, "skipped": 0}, "split_hash": "leaky"}]
    others += [{"config": {"eval": {"order": "labels", "threshold": None}}, "config_hash": "x"}]
    assert "difference" not in render([record(**PAPER | other) for other in others], format)
    assert "difference" not in render([record(**PAPER)], format, "exact")


def test_a_plugin_meets_the_figures_of_its_paper_with_their_caveats(record):
    text = render([record("tomcat", **PAPER)])
    assert "TOMCAT, arXiv 2510.20162, Table 1" in text
    assert "the release searches the threshold on test" in text


def test_a_top_5_figure_stands_only_beside_a_top_5_run(record):
    run = PAPER | {"dataset": "vaw-czsl"}
    assert "reported" not in render([record("dscnet", **run)])
    assert "DSCNet, reported" in render([record("dscnet", topk=5, **run)])


def test_the_further_figures_match_their_source():
    with shared("papers/ut-zappos.csv").open() as file:
        expected = [row[:8] for row in csv.reader(file)][1:]
    assert expected == [
        [r.method, r.backbone, r.world, *(cell.value.strip("–") for cell in r.cells), r.source]
        for r in shipped_figures("ut-zappos")
    ]


def test_every_departure_from_the_paper_is_named(paper_run, grids):
    changes = {"train.augment": False, "train.epochs": 5, "train.fraction": 0.25, "train.lr": 0.1}
    text = render([paper_run(changes=changes, precision="bfloat16")])
    assert grids(text)[2] == {  # Table 1's, and none of the reruns
        "CSP, reported": ["DCDA, Table 1", "64.2", "66.2", "46.6", "33.0"],
        "csp, difference": ["DCDA, Table 1", "-14.2", "-26.2", "-16.6", "-13.0"],
    }
    assert (
        "Departures from the paper: rebuilt split; 25% of the training images; no augmentation; "
        "5 epochs; train.lr=0.1; bfloat16." in text
    )
    assert "searched on validation, where the release has the threshold 0.53" in text


def test_a_departure_of_one_row_names_it(paper_run):
    short = {"name": "ut-zappos-rebuilt", "kind": "short", "changes": {}}
    text = render([paper_run("clip"), paper_run(recipe=short)])
    assert "paper: rebuilt split.\n- Departures of csp: not the paper's recipe.\n" in text


@pytest.mark.parametrize(
    ("method", "changes", "phrase"),
    [
        ("csp", {"eval.threshold": 0.5299109123}, "fixed at 0.5299109123, as in the release"),
        ("csp", {"eval.threshold": 0.4}, "fixed at 0.4, where the release has"),
        ("csp", {"eval.threshold": 0.5299109123, "eval.feasibility": "backbone"}, "where the"),
        ("dcda_prg", {"eval.feasibility": "none"}, "no mask, as in the release"),
        ("dcda_prg", {}, "where the release has no mask"),
    ],
)
def test_the_mask_is_set_beside_the_releases(paper_run, method, changes, phrase):
    assert phrase in render([paper_run(method, changes)])


def test_a_second_mask_makes_no_second_closed_row(paper_run, grids):
    text = render([paper_run(), paper_run(changes={"eval.threshold": 0.4})])
    assert [list(grid) for grid in grids(text)[:3]] == [["csp"]] * 3
    assert "settings" not in text


@pytest.mark.parametrize(("tuned", "auc"), [(False, "26.4"), (True, "33.5")])
def test_a_frozen_and_a_tuned_resnet_have_their_own_figures(paper_run, grids, tuned, auc):
    run = paper_run("cge", backbone="timm:resnet18.tv_in1k", backbone_tuned=tuned)
    (reported,) = [cells for label, cells in grids(render([run]))[2].items() if "reported" in label]
    assert reported[-1] == auc


def test_the_old_photos_are_named_and_ranked_apart(paper_run):
    old = paper_run("clip", content_hash="849aa1d30790")
    text = render([paper_run(), old])
    assert "Measured on ut-zappos-rebuilt (old copy), ut-zappos-rebuilt:" in text
    assert "compressed again" in text
    assert "**" not in text and "CLIP, reported" not in text


def published(method, backbone="clip-vit-l14", **task):
    task = {"image_size": 224, "topk": 1, "tuned": False} | task
    return published_metrics(method, "ut-zappos-rebuilt", backbone, **task)


def test_published_metrics_are_fractions_by_world():
    assert published("csp") == {
        "closed": {"S": 0.642, "U": 0.662, "H": 0.466, "AUC": 0.33},
        "open": {"S": 0.641, "U": 0.441, "H": 0.389, "AUC": 0.227},
    }
    assert published("dfsp_t2i", "clip-vit-b32")["closed"]["AUC"] == 0.233
    assert published("gde")["open"]["AUC"] == 0.067


def test_published_metrics_are_of_the_same_task():
    for other in ({"backbone": "clip-vit-b32"}, {"image_size": 112}, {"topk": 2}):
        assert published("csp", **other) is None
    frozen, tuned = (published("cge", "timm:resnet18.tv_in1k", tuned=t) for t in (False, True))
    assert (frozen["closed"]["AUC"], tuned["closed"]["AUC"]) == (0.264, 0.335)

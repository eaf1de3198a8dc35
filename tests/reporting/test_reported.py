import csv

import pytest
from shared_files import shared

from czsl_bench.reporting.formats.markdown import markdown
from czsl_bench.reporting.leaderboard import render
from czsl_bench.reporting.papers.read import shipped_figures
from czsl_bench.reporting.tables.quoted import reported_tables

PAPER = {"dataset": "mit-states", "backbone": "clip-vit-l14", "image_size": 224}


def test_every_figure_is_shown_with_its_backbone_and_none_is_ranked(grids):
    tables = list(reported_tables())
    counts = [sum(bool(r) for b in t.blocks for row in b.rows for r in row.results) for t in tables]
    assert counts == [65, 16, 2, 114, 3]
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
    assert opened["csp, difference"][-1] == "+4.3"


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

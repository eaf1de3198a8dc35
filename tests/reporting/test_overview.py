import re

import pytest

from czsl_bench import leaderboard


@pytest.fixture
def overview(paper_run, save):
    fewer = {"train.augment": False, "train.epochs": 5}
    smaller = {"backbone.name": "clip-vit-b32"}
    records = [
        paper_run(changes=fewer, auc=0.32),
        paper_run(changes=fewer | {"eval.threshold": 0.5299109123}, auc=0.4, worlds=["open"]),
        paper_run(changes=fewer | {"eval.threshold": 0.1}, auc=0.6, worlds=["open"]),
        paper_run("dcda_prg", smaller | {"eval.feasibility": "none"}, backbone="clip-vit-b32"),
        paper_run("troika", recipe={"name": "ut-zappos-rebuilt", "kind": "short", "changes": {}}),
    ]
    save("results/runs.json", records)
    return lambda **options: leaderboard(table=save("table.yaml", "published: only"), **options)


def test_a_row_sets_published_beside_measured_under_both_masks(overview, grids):
    text = overview()
    (rows,) = grids(text)
    assert {label: " | ".join(cells) for label, cells in rows.items()} == {
        "dcda_prg": "CLIP ViT-B/32 | 1 | – | 20.0 | – | – | 10.0 | – / no mask | "
        "not the paper's backbone",
        r"csp \*": "CLIP ViT-L/14 | 1 | 33.0 | 32.0 | 22.7 | 16.0 | 20.0 | "
        "0.45 (25.0%) / 0.53 (25.0%) | no augmentation; 5 epochs",
    }
    assert "differs from its paper in: rebuilt split." in text and "DCDA, Table 1" in text


def test_the_page_plots_bars_of_one_scale(overview):
    widths = re.findall(r'<rect [^>]* width="([0-9.]+)"', overview(format="html"))
    aucs = [0, 20, 33, 32, 0, 0, 10, 22.7, 16, 20]
    assert list(map(float, widths)) == pytest.approx([300 * auc / 33 for auc in aucs], abs=0.06)


def test_every_line_of_latex_has_the_tables_columns(overview):
    text = overview(format="latex")
    assert r"\begin{tabular}{lllrrrrrll}" in text
    lines = [line for line in text.splitlines() if line.startswith(("Method", "csp", "dcda"))]
    assert [line.count("&") for line in lines] == [9, 9, 9]

"""Runs examples/paper from its plugin to its PDF, on a tiny backbone."""

import runpy
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from installing import expose

import czsl_bench

EXAMPLE = Path(__file__).parents[1] / "examples" / "paper"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def paper(toy_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("paper")
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    points = project["entry-points"]["czsl_bench"]
    words = ["--datasets", str(toy_folder), "--backbone", "tiny-clip", "--out", str(out)]
    words += ["--seeds", "0", "--trials", "2", "train.epochs=1", "train.batch_size=9"]
    words += ["train.lr=0.003", "precision=float32"]
    with expose(out / "site", project["name"], points, source=EXAMPLE):
        runpy.run_path(EXAMPLE / "make.py")["main"](words)
        assert czsl_bench.check("troika_lora", backbone="tiny-siglip")
    return out


def test_the_plugin_is_short():
    assert len((EXAMPLE / "troika_lora.py").read_text().splitlines()) < 80


def test_the_tables_show_the_searchs_winner_and_its_ablations(paper):
    runs = [run for run in czsl_bench.list_runs(paper / "results") if "lora" in run["method"]]
    (full,) = [run for run in runs if "method.penalty" not in run["changes"]]
    assert len(runs) == 3
    main, ablation = ((paper / f"{name}-table.tex").read_text() for name in ("main", "ablation"))
    for table, name in ((main, "Troika + LoRA"), (ablation, "Full")):
        (row,) = [line for line in table.splitlines() if line.startswith(name)]
        assert any(f"{100 * full['test']['closed']:.{digits}f}" in row for digits in (1, 2))
    assert r"\cite{huang2024}" in main
    assert "2 trials" in main
    header = Path(full["run_dir"], "epochs.csv").read_text().splitlines()[0]
    assert header == "epoch,loss,val_auc,troika,penalty"


def test_the_paper_has_its_costs_and_figures(paper):
    costs, main = ((paper / f"{name}-table.tex").read_text() for name in ("cost", "main"))
    assert all(f"\n{name} " in costs for name in ("clip", "troika", r"troika\_lora"))
    assert "GFLOPs" in main
    shots = {run["changes"]["train.shots"] for run in czsl_bench.list_runs(paper / "low-shot")}
    assert shots == {1, 4, 16}
    for figure in ("low-shot", "gallery"):
        assert (paper / f"{figure}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_paper_compiles(paper):
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=paper, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout

import csv
from pathlib import Path

import pytest
from openpyxl import Workbook

from czsl_bench import leaderboard

PAPER = {"dataset": "cgqa", "backbone": "clip-vit-l14", "image_size": 224}
HEADER = "world,dataset,method,backbone,S,U,H,AUC,source"
ROW = "closed,cgqa,Rival,CLIP ViT-L/14,64.3,57.8,52.8,34.9,Rival 2025"
FIGURES = ["–", "64.3", "57.8", "52.8", "34.9"]


@pytest.fixture(autouse=True)
def _results(record, save):
    save("results/a.json", [record("mine", **PAPER), record("base", auc=0.1, **PAPER)])


def test_a_quoted_row_stands_beside_the_measured_and_takes_no_place(command, save, grids):
    save("q.csv", f"{HEADER},version,note\n{ROW},v2,uses a language model\n")
    status, out, err = command("--quote", "q.csv")
    closed, opened = grids(out)
    assert (status, err) == (0, "")
    assert closed["mine"][-1] == "**20.0**"
    assert list(closed)[-2:] == ["*Quoted, not ranked*", r"Rival \* ¶"]
    assert closed[r"Rival \* ¶"] == FIGURES
    assert "quoted from Rival 2025, version v2" in out and "¶ uses a language model" in out
    assert not any("Rival" in label for label in opened)


@pytest.mark.parametrize(
    "other",
    [
        {"dataset": "mit-states"},
        {"backbone": "clip-vit-b32"},
        {"image_size": 112},
        {"topk": 3},
        {"pretrained": False},
        {"worlds": ["open"]},
        {"config": {"train": {"fraction": 0.1}, "eval": {"threshold": None}}},
        {"config": {"train": {"shots": 4}, "eval": {"threshold": None}}},
        {"standard_split": False},
        {"flaws": {"leaked": 0, "unusable": 2, "skipped": 0}},
    ],
)
def test_a_row_of_another_task_is_left_out_with_a_warning(command, record, save, other):
    save("other.json", record("mine", **PAPER | other))
    status, out, err = command("other.json", "--quote", save("q.csv", f"{HEADER}\n{ROW}\n"))
    assert status == 0 and "Rival" not in out
    assert "left out: 1, first Rival on cgqa" in err


def test_a_backbone_may_go_by_its_name_here(command, record, save, grids):
    save("tiny.json", record("mine", backbone="tiny-clip", dataset="cgqa", pretrained=False))
    save("q.csv", f"{HEADER}\n{ROW.replace('CLIP ViT-L/14', 'tiny-clip')}\n")
    assert grids(command("tiny.json", "--quote", "q.csv")[1])[0][r"Rival \*"] == FIGURES


def test_a_shipped_table_is_quoted_by_its_name(command, grids):
    closed = grids(command("--quote", "frontier")[1])[0]
    (cluspro,) = [cells for label, cells in closed.items() if label.startswith("ClusPro")]
    assert cluspro == ["–", "44.3", "37.8", "32.8", "14.9"]
    assert not any(label.startswith("TMN") for label in closed)  # a ResNet-18 row


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (f"{HEADER}\r\n{ROW}\r\n", "utf-8-sig"),
        (f"{HEADER}\n{ROW}\n".replace(",", "\t"), "utf-16"),
        (f"{HEADER}\n{ROW}\n".replace(",", ";").replace(".", ","), "utf-8"),
        (f"Baselines\n\n{HEADER.upper()}\n,,,\n{ROW}\n{HEADER}\n{ROW}\n", "utf-8"),
        (f"{HEADER}\n{ROW}".replace("closed,cgqa", " Closed world , C-GQA "), "utf-8"),
        (
            f"{HEADER}\n{ROW}".replace("34.9", "3.49E+01%").replace("S,U,H", "Seen,Unseen,HM"),
            "utf-8",
        ),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_table(save, text, encoding):
    Path("q.csv").write_bytes(text.encode(encoding))
    assert leaderboard(quote="q.csv") == leaderboard(quote=save("clean.csv", f"{HEADER}\n{ROW}"))


def test_a_workbook_is_read(grids):
    book = Workbook()
    book.active.append(HEADER.split(","))
    book.active.append(["closed", "cgqa", "Rival", "clip-vit-l14", None, "–", 52.8, "3 ± 1", "P"])
    book.save("q.xlsx")
    assert grids(leaderboard(quote="q.xlsx"))[0][r"Rival \*"] == ["–", "–", "–", "52.8", "3 ± 1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "is empty"),
        (HEADER, "no figures below"),
        (f"{HEADER.removesuffix(',source')}\n{ROW}", "no source column"),
        (f"{HEADER},auc\n{ROW},1", "two columns are named AUC"),
        (f"{HEADER}\n{ROW.removesuffix('Rival 2025')}", "row 2: the source is empty"),
        (f"{HEADER}\n{ROW.replace('closed', 'both')}", "Write closed or open"),
        (f"{HEADER}\n{ROW.replace('34.9', '349')}", "AUC is '349'"),
        (f"{HEADER}\n{ROW.replace('34.9', 'nan')}", "AUC is 'nan'"),
        (f"{HEADER}\nclosed,cgqa,R,B,0.64,0.57,0.52,0.34,P", "look like fractions"),
        (f"{HEADER}\n{ROW}, Table 1\n{ROW}, Table 2", "row 2; row 3: more cells than the"),
        (f"{HEADER},note\n{ROW.replace('64.3', '64,3')},", "cells may have shifted"),
        (f'{HEADER},note\n{ROW},"a\n{ROW},b"', "runs on into the next rows"),
        (f"{HEADER}\n{ROW}\n{ROW.replace('34.9', '35')}", "rows 2 and 3 give different"),
        (f"{HEADER}\n" + f"{ROW}\n" * 20_000, "the limit of 1 MiB"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_in_the_file_is_named(command, save, text, message):
    status, out, err = command("--quote", save("q.csv", text))
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--quote", "frontiers"], "Did you mean 'frontier'"),
        (["--quote", "q.csv", "--metric", "exact"], "standard metrics"),
        (["--quote", "q.csv", "--output", "q.csv"], "would overwrite"),
    ],
)
def test_a_mistake_in_the_command_is_named(command, save, arguments, message):
    save("q.csv", f"{HEADER}\n{ROW}")
    status, _, err = command(*arguments)
    assert status == 2 and message in err
    assert Path("q.csv").read_text() == f"{HEADER}\n{ROW}"


def test_quoted_text_stays_text(save):
    text = r"=A1 <b> \input{x} 5% & more"
    save("q.csv", f"{HEADER},note\n{ROW.replace('Rival', text)},{text}")
    latex, page, sheet = (leaderboard(quote="q.csv", format=f) for f in ("latex", "html", "csv"))
    escaped = r"=A1 \textless{}b\textgreater{} \textbackslash{}input\{x\} 5\% \& more"
    assert latex.count(escaped) == 3 and r"\input" not in latex
    assert "=A1 <b>" not in page and r"=A1 &lt;b&gt; \input{x} 5% &amp; more" in page
    *_, line = csv.DictReader(sheet.splitlines())
    assert (line["name"], line["note"], line["source"]) == (f"'{text}", f"'{text}", f"'{text} 2025")

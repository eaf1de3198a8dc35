import shutil
import subprocess
from pathlib import Path

import pytest

from czsl_bench import leaderboard
from czsl_bench.errors import ConfigError

QUOTES = """world,dataset,method,backbone,S,U,H,AUC,source
closed,cards,Rival,siglip-b16,64.3,57.8,52.8,34.9,Paper A
closed,cards,CSP,siglip-b16,41.0,31.0,21.0,11.0,Paper B
"""
MAIN = """
caption: Main results & more
label: tab:main
datasets: {shoes: Shoes, cards: SET cards}
worlds: [closed]
quote: [quotes.csv]
rows:
  - {method: Rival, cite: rival2025}
  - {method: csp, name: CSP as reported, quoted: true}
  - {method: csp, name: CSP, cite: [nayak2023, nayak_code]}
  - {method: mine, name: Ours}
"""
ABLATION = """
datasets: cards
worlds: closed
checks: {LoRA: method.lora, Graph: method.graph}
rows:
  - {method: csp, checks: {LoRA: false}}
  - {method: mine, name: Neither, overrides: [method.lora=false, method.graph=false]}
  - {method: mine, name: No LoRA, overrides: {method: {lora: false}}}
  - {method: mine, name: Full}
"""


@pytest.fixture(autouse=True)
def _results(record, save, request):
    shared = getattr(request, "param", {})  # overrides that every run of `mine` has

    def mine(auc, val, **changes):
        config = {"method": {"lora": True, "graph": True} | changes, "eval": {"threshold": None}}
        own = {f"method.{key}": value for key, value in changes.items()}
        recipe = {"changes": own | shared}
        return record("mine", auc=auc, val=val, config=config, recipe=recipe, lr=str(changes))

    records = [
        mine(0.3, 0.35),
        mine(0.4, 0.25, lora=False),
        mine(0.1, 0.1, lora=False, graph=False),
    ]
    records += [record(), record("clip", auc=0.05), record(dataset="shoes", auc=0.25)]
    save("results/runs.json", records)
    save("paper/quotes.csv", QUOTES)


@pytest.fixture
def table(save):
    def table(text, **options):
        return leaderboard(table=save("paper/table.yaml", text), **options)

    return table


def test_methods_and_datasets_choose_rows_and_columns(command, grids):
    out = command("--methods", "clip,csp", "--datasets", "shoes,cards")[1]
    assert "Measured on shoes, cards" in out
    assert {label: cells[4::4] for label, cells in grids(out)[0].items()} == {
        "csp": ["25.0", "**20.0**"],
        "clip": ["–", "<u>5.0</u>"],
    }


def test_rows_come_in_the_files_order_under_its_names(table, grids):
    text = table(MAIN)
    (rows,) = grids(text)
    assert [(label, cells[4::4]) for label, cells in rows.items()] == [
        ("*Quoted, not ranked*", ["", ""]),
        (r"Rival \*1", ["–", "34.9"]),
        (r"CSP as reported \*2", ["–", "11.0"]),
        ("*Backbone tuning not recorded*", ["", ""]),
        ("CSP", ["25.0", "<ins>20.0</ins>"]),
        ("Ours ¶", ["–", "**30.0**"]),  # not the 40.0 that is best on test
    ]
    assert text.startswith("### Main results &amp; more\n")
    assert "Measured on Shoes, SET cards: siglip-b16" in text
    assert "chosen on validation among 3 settings" in text


def test_latex_has_the_caption_label_and_citations(table):
    text = table(MAIN, format="latex")
    assert r"\caption{Main results \& more.}\label{tab:main}" in text
    assert r"CSP~\cite{nayak2023,nayak_code} & 1 &" in text


def test_a_bare_table_is_one_tabular(table):
    text = table(MAIN + "bare: true", format="latex")
    assert text.count(r"\begin") == 1 and r"\begin{tabular}" in text and r"\caption" not in text
    notes = text.partition(r"\gdef\czslnotes")[2].splitlines()[0]
    assert "siglip-b16, 128 px" in notes and "quoted from Paper A" in notes


def test_tables_of_two_backbones_get_two_labels(command, table, record, save):
    save("results/other.json", record(backbone="other"))
    text = table("label: tab:x", format="latex")
    assert r"\label{tab:x}" in text and r"\label{tab:x-2}" in text
    status, _, err = command("--table", save("bare.yaml", "bare: true"), "--format", "latex")
    assert status == 2 and "Name the table's `backbone`" in err
    assert table("{bare: true, backbone: other}", format="latex").count(r"\begin") == 1


def test_an_ablations_rows_name_their_settings_and_get_checks(table, grids):
    text = table(ABLATION)
    assert [(label, *cells[:2], cells[-1]) for label, cells in grids(text)[0].items()] == [
        ("csp", "✗", "–", "<ins>20.0</ins>"),
        ("Neither", "✗", "✗", "10.0"),
        ("No LoRA", "✗", "✓", "40.0"),
        ("Full ¶", "✓", "✓", "**30.0**"),
    ]
    assert "3 settings of mine" in text
    assert table(ABLATION, format="html").count("<td>✓</td>") == 3


@pytest.mark.parametrize("_results", [{}, {"train.epochs": 1}], indirect=True)
def test_overrides_name_the_setting_that_has_no_others(table, grids):
    def auc(overrides):
        return grids(table(f"rows: [{{method: mine, overrides: {overrides}}}]"))[0].popitem()[1][-1]

    assert (auc("{}"), auc("{method.lora: false}")) == ("30.0", "40.0")


@pytest.fixture
def changed(record):
    def changed(changes, **fields):
        config = {"method": {}, "train": {}, "eval": {"threshold": None}}
        for key, value in changes.items():
            section, name = key.split(".")
            config[section][name] = value
        return record(val=0.1, config=config, recipe={"changes": changes}, lr=changes, **fields)

    return changed


@pytest.mark.parametrize(
    "settings",
    [
        [{"method.graph": False}, {"method.lora": False}],
        [{"method.graph": False}, {"method.graph": False, "method.lora": False}],
        [{"method.sampling": "random"}],
        [{"train.lr": 0.1}, {"train.lr": 0.2}],
    ],
)
def test_an_ablation_cannot_pass_for_the_full_method(table, changed, settings):
    with pytest.raises(ConfigError, match="No record fits"):
        table("rows: [{method: csp, name: Full, overrides: {}}]", results=map(changed, settings))


def test_the_full_method_may_have_shared_or_tuned_settings(table, changed, grids):
    def auc(*records):
        return grids(table("rows: [{method: csp, overrides: {}}]", results=records))[0].popitem()[
            1
        ][-1]

    rank, ablation = {"method.rank": 4}, changed({"method.rank": 4, "method.lora": False})
    assert auc(changed(rank, auc=0.3), ablation) == "30.0"
    assert auc(changed(rank, auc=0.3, tuning={"trials": 5, "keys": ["method.rank"]})) == "30.0"


def test_the_note_on_several_settings_names_what_differs(table, record):
    runs = [
        record(seed=seed, val=0.1, lr=name, config={"precision": name}, worlds=["closed"])
        for seed, name in enumerate(["float32", "bfloat16"])
    ]
    assert "2 settings of csp (they differ in precision)" in table("rows: [csp]", results=runs)


def test_a_caption_with_dollars_and_braces_is_plain_text(table):
    text = table(r"caption: 'Gain of ${\Delta}$ AUC'", format="latex")
    assert r"\caption{Gain of \$\{\textbackslash{}Delta\}\$ AUC.}" in text


def test_columns_give_the_backbone_parameters_and_gflops(table, record, save):
    save("paper/other.csv", QUOTES.replace("siglip-b16", "ResNet-18"))
    rows = "[big, csp, Rival]\nworlds: closed\nquote: [quotes.csv, other.csv]"
    profiled = record("big", profile={"parameters": 151_277_312, "gflops": {"closed": 8.82}})
    text = table(
        f"columns: [backbone, parameters, gflops]\nrows: {rows}", results=[record(), profiled]
    )
    lines = [line.split("|")[1:5] for line in text.splitlines() if line.startswith("| ")]
    assert [[cell.strip() for cell in line] for line in lines[2:]] == [
        ["big", "siglip-b16", "151.3M (1.0k)", "8.8"],
        ["csp", "siglip-b16", "– (1.0k)", "–"],
        ["*Quoted, not ranked*", "", "", ""],
        [r"Rival \*", "siglip-b16", "–", "–"],
        ["*Quoted, other backbones, not ranked*", "", "", ""],
        [r"Rival \*", "ResNet-18", "–", "–"],
    ]
    assert "czsl-bench profile RUN --world closed: csp." in text


def test_each_world_has_its_own_gflops(table, record, grids):
    def gflops(counts, layout=""):
        profiled = record(profile={"parameters": 1, "gflops": counts})
        text = table(f"columns: [gflops]\n{layout}", results=[profiled])
        return [rows["csp"][0] for rows in grids(text)], text

    assert gflops({"closed": 8.8, "open": 90.0})[0] == ["8.8", "90.0"]
    cells, text = gflops({"closed": 8.8})
    assert cells == ["8.8", "–"] and "RUN --world open: csp." in text
    cells, text = gflops({"closed": 8.8}, "side_by_side: true")
    assert cells == ["8.8"] and "the closed world's" in text and "Not counted" not in text


def test_a_listed_row_that_fits_nowhere_is_an_error(table, save):
    save("paper/quotes.csv", QUOTES.replace("Rival,siglip-b16", "Rival,ResNet-18"))
    with pytest.raises(ConfigError, match=r"row 1 fits no measured .* `columns: \[backbone\]`"):
        table(MAIN)
    assert "Rival" not in table(MAIN + "optional: true")


def test_only_a_rows_latex_is_printed_as_it_is(table):
    rows = r"rows: [{method: csp, latex: '\textsc{Csp}$_{2}$'}, {method: clip, name: $x$}]"
    text = table(rows, format="latex")
    assert "\n\\textsc{Csp}$_{2}$ & " in text and "\n\\$x\\$ & " in text
    assert not any("textsc" in table(rows, format=other) for other in ("markdown", "html", "csv"))


def test_the_worlds_can_stand_side_by_side(table, grids):
    (rows,) = grids(table("{rows: [csp], datasets: [cards], side_by_side: true}"))
    assert rows == {"csp": ["1", "50.0", "40.0", "30.0", "20.0", "25.0", "20.0", "15.0", "10.0"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must hold keys"),
        ("rows: [csp", "can't be used"),
        ("captoin: x", "Did you mean 'caption'"),
        ("label: a\nlabel: b", "duplicate key"),
        (r"label: 'a}\input{x'", "at label: "),
        ("rows: [{method: csp, cite: 'a}b'}]", "at rows, item 1, cite"),
        ("rows: [{method: csp, name: No}]", "put it in quotes"),
        ("rows: [{name: CSP}]", "method: this key is needed"),
        ("rows: [cspp]", "Did you mean 'csp'"),
        ("rows: [{method: Rival, quoted: true}]", "which no file of --quote holds"),
        ("rows: [{method: mine, overrides: {method.graph: 2}}]", "Its records have: method.graph"),
        ("rows: [{method: csp, checks: {LoRA: true}}]", "not among the table's `checks`"),
        ("checks: {LoRA: method.lorra}", "Did you mean 'method.lora'"),
        (ABLATION.replace("name: Full", "checks: {LoRA: false}"), "records have method.lora=true"),
        ("datasets: [card]", "Did you mean 'cards'"),
        ("backbone: other", "The records are of: cards with siglip-b16"),
        ("columns: [flops]", "'backbone', 'parameters' or 'gflops'"),
        ("worlds: [both]", "'closed' or 'open'"),
    ],
)
def test_a_mistake_is_named(command, save, text, message):
    status, out, err = command("--table", save("table.yaml", text), "--output", "table.tex")
    assert (status, out) == (2, "")
    assert message in err
    assert not Path("table.tex").exists()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_float_and_a_bare_tabular_compile(table, save):
    table(MAIN, output="main.tex")
    table(ABLATION + "bare: true", output="ablation.tex")
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    body = r"\input{main}\resizebox{\linewidth}{!}{\input{ablation}}\par\czslnotes"
    save("paper.tex", preamble + body + r"\end{document}")
    words = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout

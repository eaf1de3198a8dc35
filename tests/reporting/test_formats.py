import csv
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from czsl_bench.reporting.cells import Cell
from czsl_bench.reporting.formats import FORMATS, write_tables
from czsl_bench.reporting.leaderboard import render
from czsl_bench.reporting.tables.layout import Block, Result, Row, Table

NAMES = [
    "a|b_c&d",
    "<script>alert(1)</script>",
    "=SUM(A1)",
    '[x](y) *z* `q` _e_ "50%" #1 $5',
    r"\input{x} ~^--",
    "two\nlines",
    "café 猫",
]


@pytest.fixture
def awkward(record):
    """Each name in every place where a record's text is shown."""
    return [
        record(
            name,
            dataset=name,
            backbone=name,
            prompt=name,
            side_information=[name],
            selection={"rule": name},
            recipe={"changes": {name: name}},
            feasibility=record()["feasibility"] | {"source": name, "name": name},
            cost={"wall_seconds": 1, "peak_memory_bytes": 1, "hardware": {"name": name}},
        )
        for name in NAMES
    ]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_names_stay_plain_in_markdown(awkward):
    parser = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable("table")
    page = Page(parser.render(render(awkward)))
    structure = {"h3", "p", "ul", "li", "table", "thead", "tbody", "tr", "th", "td"}
    assert {tag for tag, _ in page.tags} == structure
    assert {name.replace("\n", " ") for name in NAMES} <= set(page.texts)


def test_names_stay_plain_in_html(awkward):
    page = Page(render(awkward, "html"))
    assert [tag for tag, _ in page.tags].count("script") == 1
    names = {name.replace("\n", " ") for name in NAMES}
    assert names <= set(page.texts)
    assert names == {
        attributes["data-name"] for _, attributes in page.tags if "data-name" in attributes
    }


def test_the_page_holds_curves_and_cost_and_loads_nothing(record):
    page = Page(render([record(worlds=["closed"])], "html"))
    assert {"1,000", "1.5 min", "2.0 GB"} <= set(page.texts)
    # The axes end at 50%, which is 280 units; y runs downwards.
    curves = [a["d"] for _, a in page.tags if a.get("class") == "curve"]
    assert curves == ["M0.0 56.0 112.0 168.0 280.0 280.0h0"]
    assert [a[key] for _, a in page.tags for key in ("src", "href") if key in a] == ["data:,"]


def test_names_stay_plain_in_csv(awkward):
    rows = list(csv.DictReader(render(awkward, "csv").splitlines()))
    assert {row["method"] for row in rows} >= {"'=SUM(A1)", "two lines", NAMES[3]}
    assert not any(value.startswith("=") for row in rows for value in row.values())


def test_latex_ranks_and_escapes(record):
    records = [record("a|b_c&d", auc=0.3), record("[x]"), record("[x]", seed=1)]
    text = render(records, "latex")
    assert r"a\textbar{}b\_c\&d & 1 & \textbf{60.0}\hphantom{" in text
    assert r"{[}x{]} & 2 & \underline{50.0}{\scriptsize\,$\pm$0.0} & " in text


def test_latex_continues_a_table_that_is_longer_than_a_page(record):
    text = render([record(f"m{i}") for i in range(30)], "latex")
    first, second = text.split("(continued)")
    assert (first.count("\nm"), second.count("\nm")) == (39, 21)
    assert "Open world" in second and "Closed world" not in second


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(awkward, record, save):
    published = record(dataset="cgqa", backbone="clip-vit-l14", image_size=224, augmentation=None)
    save("table.tex", render([*awkward, published], "latex"))
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    save("paper.tex", preamble + r"\begin{document}\input{table}\end{document}")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("format", FORMATS)
def test_a_table_may_have_its_own_headings(format):
    row = Row("csp", (), ("a tower",), [Result([Cell("8.8"), Cell("41")])])
    table = Table("cost", "Cost", "", ["Backbone"], [""], [Block("", "", [row])])
    text = write_tables([replace(table, metrics=["GFLOPs", "ms"])], format)
    words = ["Backbone", "GFLOPs", "ms", "csp", "a tower", "8.8", "41"]
    assert re.search(".*".join(words), text, re.DOTALL)

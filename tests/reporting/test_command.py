import io
import subprocess
import sys
from pathlib import Path

import pytest

from czsl_bench.cli import main
from czsl_bench.reporting.leaderboard import leaderboard, render

README = "Before\n\n<!-- leaderboard -->\nold\n<!-- /leaderboard -->\n\nAfter\n"


@pytest.fixture
def checkout(record, save):
    save("pyproject.toml", '[project]\nname = "czsl-bench"\n')
    save("README.md", README)
    save("leaderboards/readme.yaml", "{rows: [csp, clip], side_by_side: true}")
    save("leaderboards/records/cards/csp-seed0.json", record())
    save("leaderboards/records/cards/clip-seed0.json", record("clip", auc=0.1, worlds=["closed"]))
    save("leaderboards/records/cards/tiny-seed0.json", record("tiny", pretrained=False))


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_folders_files_and_lists_are_read_together(command, record, save):
    save("out/deep/er/result.json", record("a"))
    save("out/deep/er/sources.json", {"dataset": "somewhere"})
    save("out/settings.json", {"format": "other"})
    Path("out/deep/loop").symlink_to(Path("out").resolve())
    save("list.json", [record("a", run_dir="somewhere"), record("b")])
    save("one.json", record("c"))
    expected = render([record(name) for name in "abc"])
    assert command("out", "list.json", "one.json", "out/deep") == (0, expected, "")


def test_records_in_memory_are_read_like_files(record, save):
    runs = [record("a", run_dir="somewhere"), record("b")]
    expected = leaderboard(save("runs.json", runs))
    assert leaderboard(runs) == leaderboard([runs[0], save("b.json", runs[1])]) == expected
    assert leaderboard(runs[1]) == leaderboard("b.json")


def test_bad_records_in_a_folder_are_named_and_left_alone(command, record, save):
    save("results/good.json", record())
    save("results/cut.json", '{"format": 1, "wor')
    save("results/newer.json", record(seed=1, format=2))
    save("results/run/result.json", {})
    before = snapshot()
    status, out, err = command()
    assert (status, out) == (0, render([record()]))
    assert all(name in err for name in ("cut.json", "newer.json", "result.json"))
    assert command("results/cut.json")[0] == 2
    assert snapshot() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no results folder"),
        (["absent"], "Can't read absent"),
        (["empty"], "No result records"),
        (["a.json", "b.json"], "a.json and b.json give different"),
        (["a.json", "--format", "htm"], "Did you mean 'html'"),
        (["a.json", "--metric", "AUC"], "standard, exact"),
        (["a.json", "--check"], "Name it with --output"),
        (["a.json", "--output", "a.json"], "could overwrite"),
        (["a.json", "--output", "empty"], "is a folder"),
        (["a.json", "--output", "b.json/table.md"], "Can't write"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(command, record, save, arguments, message):
    save("a.json", record())
    save("b.json", record(auc=0.3))
    Path("empty").mkdir()
    before = snapshot()
    status, out, err = command(*arguments)
    assert (status, out) == (2, "")
    assert message in err
    assert snapshot() == before


def test_a_redirected_table_is_utf8_whatever_the_code_page(record, save, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["leaderboard", str(save("a.json", record("猫")))]) == 0
    assert "猫" in sys.stdout.buffer.getvalue().decode("utf-8")


def test_output_takes_its_format_from_its_name_and_can_be_checked(command, record, save):
    save("a.json", record())
    assert command("a.json", "--output", "t.tex", "--check")[0] == 2
    assert command("a.json", "--output", "t.tex")[:2] == (0, "")
    assert Path("t.tex").read_text() == render([record()], "latex")
    assert command("a.json", "--output", "t.tex", "--check")[0] == 0
    assert command("a.json", "--output", "t.tex", "--check", "--metric", "exact")[0] == 2


def test_a_checkout_regenerates_its_files_and_readme(command, checkout, grids):
    status, out, _ = command()
    assert status == 0 and "RANDOM WEIGHTS" in out
    readme = Path("README.md").read_text("utf-8")
    start, end = README.split("old")
    assert readme.startswith(start) and readme.endswith(end)
    (headline,) = grids(readme)
    assert headline["csp"][4:] == ["**20.0**", "25.0", "20.0", "15.0", "10.0"]
    assert headline["clip"][4:] == ["<ins>10.0</ins>", "–", "–", "–", "–"]
    before = snapshot()
    assert command("--metric", "exact", "--format", "csv")[0] == command("--check")[0] == 0
    assert snapshot() == before


def test_the_readme_holds_what_its_command_prints(command, checkout, paper_run, save, grids):
    shipped = Path(__file__).parents[2] / "leaderboards" / "readme.yaml"
    table = save("leaderboards/readme.yaml", shipped.read_text("utf-8"))

    def block():
        assert command()[0] == 0
        before = snapshot()
        status, printed, _ = command("--table", table)
        assert status == 0 and snapshot() == before
        assert Path("README.md").read_text("utf-8") == README.replace("old", printed)
        return printed

    save("leaderboards/records/a.json", paper_run())
    save("leaderboards/records/old.json", paper_run("clip", content_hash="849aa1d30790"))
    (rows,) = grids(block())
    assert list(rows) == [r"csp \*"]
    page = Path("leaderboards/leaderboard.html").read_text("utf-8")
    assert page.index("published and measured") < page.index("Measured on")


@pytest.mark.slow
def test_check_names_each_stale_file_and_writes_nothing(command, checkout):
    command()
    generated = [Path("README.md"), *Path("leaderboards").glob("*.[mtch]*")]
    assert len(generated) == 7
    for path in generated:
        path.write_text(README)
        status, _, err = command("--check")
        assert status == 2 and f"{path.resolve()}." in err
        assert path.read_text() == README
        command()


@pytest.mark.parametrize(
    ("name", "content"),
    [("leaderboards/records/cards/cut.json", "{}"), ("README.md", "<!-- leaderboard -->\nkeep\n")],
)
def test_a_damaged_checkout_is_not_rewritten(command, checkout, save, name, content):
    save(name, content)
    before = snapshot()
    status, _, err = command()
    assert status == 2 and Path(name).name in err
    assert snapshot() == before


def test_a_strangers_leaderboards_folder_is_no_checkout(command, checkout, record, save):
    save("pyproject.toml", '[project]\nname = "mine"\ndependencies = ["czsl-bench"]\n')
    save("results/result.json", record("mine"))
    before = snapshot()
    assert command() == (0, render([record("mine")]), "")
    assert snapshot() == before


@pytest.mark.slow
def test_tables_need_no_torch():
    code = "import sys, czsl_bench.reporting.leaderboard; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

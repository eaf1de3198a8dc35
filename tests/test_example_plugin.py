"""Runs the example plugin and the tutorial, each through its own pyproject's entry point."""

import ast
import json
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest
from installing import expose

from czsl_bench.cli import main

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "plugin"
TINY = ["--backbone", "tiny-clip"]


def installed(folder, pyproject, **where):
    project = tomllib.loads(pyproject)["project"]
    return expose(folder, project["name"], project["entry-points"]["czsl_bench"], **where)


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with installed(tmp_path / "site", (EXAMPLE / "pyproject.toml").read_text(), source=EXAMPLE):
        yield


def test_the_example_is_listed_run_and_ranked(example, capsys):
    assert main(["list", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert [item["name"] for item in listed if item["plugin"] == "probes"] == ["probes", "polygons"]

    command = ["run", "--methods", "probes,clip", "--datasets", "polygons", "--json", *TINY]
    assert main([*command, "precision=float32"]) == 0
    records = json.loads(capsys.readouterr().out)
    probes, clip = (record["worlds"]["closed"]["standard"]["attr_acc"] for record in records)
    assert probes > clip + 0.3  # even a random tower tells colours apart

    assert main(["leaderboard", "results"]) == 0
    assert re.search(r"\|[^|]*probes", capsys.readouterr().out)


def test_the_examples_own_test_passes(example):
    runpy.run_path(EXAMPLE / "tests" / "test_probes.py")["test_probes_passes_the_checks"]()


def test_the_example_imports_only_the_api():
    imported = set()
    for path in (EXAMPLE / "czsl_probes").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported |= {getattr(node, "module", None) or alias.name for alias in node.names}
    assert {name for name in imported if name.startswith("czsl_bench")} == {"czsl_bench.api"}


def test_the_tutorial_works_step_by_step(toy_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
    extra = {"check": TINY, "run": [*TINY, "--datasets", str(toy_folder), "precision=float32"]}
    files, ran = {}, []
    for step, (language, code) in enumerate(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)):
        if language != "bash":
            name = re.match(r"# ([\w.]+)", code)[1]
            files[name] = files.get(name, "") + code
            continue
        with installed(tmp_path / f"site{step}", files["pyproject.toml"], files=files):
            for program, command, *rest in map(shlex.split, code.splitlines()):
                if program == "czsl-bench":
                    assert main([command, *rest, *extra.get(command, [])]) == 0
                    ran.append((command, capsys.readouterr().out))
    assert [command for command, _ in ran] == ["check", "run", "run", "leaderboard"]
    assert all(name in ran[-1][1] for name in ("sentences", "adapted"))

    with installed(tmp_path / "site", files["pyproject.toml"], files=files):
        runpy.run_path(tmp_path / "site" / "test_sentences.py")["test_adapted_passes_the_checks"]()

import json

import pytest
from installing import expose

from czsl_bench.cli import main

HEADER = """
from czsl_bench.api import Method, MethodSpec, hookimpl
from czsl_bench.methods.clip import ZeroShot

@hookimpl
def czsl_methods():
    return [MethodSpec(NAME, Mine)]

NAME, Mine = "mine", ZeroShot
"""


@pytest.fixture
def run(toy_folder, tmp_path):
    def run(methods):
        where = ["--datasets", str(toy_folder), "--out", str(tmp_path / "results")]
        rest = ["--backbone", "tiny-clip", "--json", "precision=float32"]
        return main(["run", "--methods", methods, *where, *rest])

    return run


def plugin(folder, name, code):
    return expose(folder / name, f"czsl-{name}", {name: name}, {f"{name}.py": code})


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("import a_missing_dependency", "No module named 'a_missing_dependency'"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        (HEADER.replace("@hookimpl", ""), "it has no hook"),
        (HEADER.replace("def czsl_methods", "def czsl_method"), "czsl_method"),
        (HEADER.replace("MethodSpec(NAME, Mine)", "Mine"), "must return MethodSpec objects"),
        (HEADER + "NAME = 'a/b'", "the name 'a/b' may hold only"),
    ],
    ids=["import", "syntax", "exit", "unmarked", "misspelt", "no spec", "bad name"],
)
def test_a_plugin_that_fails_to_load_is_named_and_the_rest_are_listed(
    code, reason, tmp_path, capsys
):
    with plugin(tmp_path, "faulty", code), plugin(tmp_path, "sound", HEADER):
        assert main(["list", "methods", "--json"]) == 0
    out, err = capsys.readouterr()
    plugins = {item["name"]: item["plugin"] for item in json.loads(out)}
    assert (plugins["mine"], plugins["csp"]) == ("sound", "builtin-methods")
    assert "faulty" not in plugins.values()
    assert "plugin 'faulty' (package czsl-faulty)" in err
    assert reason in err


def test_others_run_beside_a_broken_plugin_and_its_own_names_point_to_it(run, tmp_path, capsys):
    with plugin(tmp_path, "faulty", "import missing"), plugin(tmp_path, "sound", HEADER):
        assert run("mine") == 0
        assert json.loads(capsys.readouterr().out)[0]["method"] == "mine"
        assert run("theirs") == 2
    assert "Plugin 'faulty', which may offer it, failed to load" in capsys.readouterr().err


def test_a_duplicate_name_names_both_plugins_and_spoils_only_itself(run, tmp_path, capsys):
    with plugin(tmp_path, "copycat", HEADER + "NAME = 'csp'"):
        assert run("csp") == 2
        error = capsys.readouterr().err.partition("czsl-bench: error:")[2]
        assert run("clip") == 0
    assert "'csp' is registered twice" in error
    assert "plugin 'builtin-methods'" in error
    assert "plugin 'copycat' (package czsl-copycat)" in error


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (
            "class Mine(ZeroShot):\n def score(self, *given): return super().score(*given).T",
            "shape (14, 4), and the expected shape is (4, 14)",
        ),
        ("class Mine(Method): pass", "has no `prepare`"),
        ("class Mine(ZeroShot):\n def score(self, images): pass", "`score` that can't be called"),
        ("class Mine: pass", "is not a Method"),
        ("Mine = 'faulty:Absent'", "can't import faulty:Absent"),
    ],
    ids=["shape", "member", "signature", "base class", "class"],
)
def test_a_method_that_breaks_the_interface_names_its_plugin(code, words, run, tmp_path, capsys):
    with plugin(tmp_path, "faulty", HEADER + code):
        assert run("mine") == 2
    err = capsys.readouterr().err
    assert "'mine' of plugin 'faulty' (package czsl-faulty)" in err
    assert words in err
    assert "Traceback" not in err

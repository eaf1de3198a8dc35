"""A figure belongs to the code that made it."""

import importlib
import json
import logging
import os
import shutil
import sys
import time
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from unittest.mock import ANY

import pytest
import released_methods
from checks.specimens import Sound
from filelock import FileLock
from installing import SIGNED_PLUGIN, expose_signed

import czsl_bench
from czsl_bench.errors import ConfigError, PluginError, RunsFailed
from czsl_bench.methods.csp import CSP
from czsl_bench.methods.dcda.method import DCDA
from czsl_bench.runs.code import hashing
from czsl_bench.runs.code.hashing import read_code
from czsl_bench.runs.finding import find_run_folder
from czsl_bench.training.step import Optimiser


@pytest.fixture
def version(tmp_path_factory):
    """Install the plugin with some expression as its sign."""

    return lambda sign: expose_signed(tmp_path_factory.mktemp("site"), sign)


@pytest.fixture
def mine(run, version):
    def call(sign, *overrides, worlds="closed", **options):
        with version(sign):
            return run("mine", "train.lr=0.05", *overrides, worlds=worlds, **options)

    return call


@contextmanager
def interrupted_at(step):
    queue_step = Optimiser.queue_step

    def counted(self, batches):
        if self.steps == step:
            raise KeyboardInterrupt
        return queue_step(self, batches)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Optimiser, "queue_step", counted)
        yield


def test_edited_code_trains_anew_and_the_earlier_run_is_kept(mine, tmp_path, caplog):
    (first,) = mine("1")
    (fresh,) = mine("-1", worlds="closed,open", out=tmp_path / "fresh")
    with caplog.at_level(logging.INFO):
        (edited,) = mine("-1", worlds="closed,open")
    assert "The code of mine has changed (in mine.py)" in caplog.text
    assert edited["worlds"] == fresh["worlds"]
    assert edited["worlds"]["closed"] != first["worlds"]["closed"]
    assert find_run_folder(tmp_path / "out") == Path(edited["run_dir"])
    assert mine("1") == [first | {"repeated": ANY}]
    assert first["package"] == "czsl-mine"
    assert first["started"] < edited["started"]
    for record, sign in ((first, "1"), (edited, "-1")):
        copy = Path(record["run_dir"], "code", "mine.py")
        assert copy.read_text() == SIGNED_PLUGIN.replace("SIGN", sign)


def test_no_seed_resume_point_or_shorter_run_crosses_an_edit(mine):
    (first,) = mine("1")
    with interrupted_at(4):
        mine("1", "checkpoint_seconds=0", seeds=1)
    zero, one = mine("-1", "train.epochs=3", seeds="0,1")
    (same_settings,) = mine("-1", seeds=1)
    assert [each["resumed_from_step"] for each in (zero, one, same_settings)] == [0, 0, 0]
    assert same_settings["config_hash"] != first["config_hash"]
    assert mine("1", seeds=1)[0]["resumed_from_step"] == 4


def test_same_code_keeps_runs_and_is_remembered(mine, version, caplog):
    (first,) = mine("1")
    with pytest.raises(RunsFailed):
        mine("typo")  # a code that only failed is not the one that an edit is compared with
    assert mine("+1", same_code=True, dry_run=True)[0]["status"] == "finished"
    assert mine("+1", dry_run=True)[0]["status"] == "would run"
    assert mine("+1", same_code=True) == [first]
    again, second = mine("+1", seeds="0,1")
    assert again == first
    assert (second["config_hash"], second["code_hash"]) == (
        first["config_hash"],
        first["code_hash"],
    )
    assert second["same_code"] not in (None, first["code_hash"])
    caplog.clear()
    with version("+1"):
        czsl_bench.load(first["run_dir"])
    assert "code has changed" not in caplog.text
    with version("-1"):
        czsl_bench.load(first["run_dir"])
    assert "code has changed" in caplog.text


def test_after_an_undone_edit_the_newest_code_is_the_one_that_ran_last(mine, tmp_path, caplog):
    out = tmp_path / "out"
    (first,), (edited,) = mine("1"), mine("-1")
    mine("1", dry_run=True)
    assert find_run_folder(out) == Path(edited["run_dir"])
    (again,) = mine("1")
    assert find_run_folder(out) == Path(first["run_dir"])
    with caplog.at_level(logging.INFO):
        czsl_bench.leaderboard(out)
    assert f"newest code, {first['code_hash']}" in caplog.text
    assert mine("+1", same_code=True) == [again] == [first | {"repeated": ANY}]
    mine("-1")
    assert find_run_folder(out) == Path(edited["run_dir"])


def test_an_undone_edit_finds_its_runs_in_a_read_only_folder(mine, monkeypatch, caplog):
    (first,), _ = mine("1"), mine("-1")

    def refuse(lock, *arguments, **options):
        raise PermissionError

    monkeypatch.setattr(FileLock, "acquire", refuse)
    assert mine("1") == [first]
    assert f"--code {first['code_hash']}" in caplog.text


def test_same_code_resumes_an_interrupted_run(mine):
    with interrupted_at(4):
        mine("1", "checkpoint_seconds=0")
    assert mine("+1", same_code=True)[0]["resumed_from_step"] == 4


def test_same_code_never_hides_a_codes_own_figures(mine, caplog):
    mine("1")
    edited = mine("-1")
    assert mine("-1", same_code=True) == edited
    assert "has finished runs of its own" in caplog.text


def test_a_run_names_the_package_to_install(mine, run):
    (record,) = mine("1")
    with pytest.raises(ConfigError, match=r"Install the package czsl-mine, .* version 1\.0"):
        czsl_bench.load(record["run_dir"])
    path = Path(record["run_dir"], "result.json")
    earlier = {key: value for key, value in record.items() if key not in ("started", "package")}
    path.write_text(json.dumps(earlier))
    with pytest.raises(ConfigError, match="Install the package czsl-mine"):
        czsl_bench.load(path)
    with pytest.raises(ConfigError, match="method=THE_CLASS"):
        czsl_bench.load(run(Sound, "train.epochs=0", worlds="closed")[0]["run_dir"])


def test_the_built_in_methods_are_as_released():
    stored = json.loads(released_methods.STORED.read_text())
    assert released_methods.present() == stored, released_methods.__doc__


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """The built-in methods' files, in a copy that a test may edit."""
    methods = Path("czsl_bench", "methods")
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(released_methods.ROOT / methods, tmp_path / methods, ignore=ignored)
    monkeypatch.setattr(hashing, "_ROOT", tmp_path)
    return tmp_path / methods


def add(path, text):
    path.write_text(f"{path.read_text()}\n{text}\n")


def test_a_built_in_method_that_is_edited_in_a_clone_trains_anew(run, clone):
    (first,) = run(worlds="closed")
    add(clone / "csp.py", "# a comment")
    add(clone / "dcda" / "image.py", "UNRELATED = 1")
    assert run(worlds="closed") == [first]
    add(clone / "parts" / "prompts.py", "EDIT = 1")
    (edited,) = run(worlds="closed")
    assert edited["run_dir"] != first["run_dir"]
    assert first["code_hash"] == "released" != edited["code_hash"]
    copies = [path.name for path in Path(edited["run_dir"], "code").rglob("*.py")]
    assert copies == ["prompts.py"]


def test_an_upgrade_changes_no_plugins_hash_until_a_version_is_raised(clone, monkeypatch):
    class Mine(CSP):
        version = 7

    before = read_code(Mine).hash
    add(clone / "csp.py", "EDIT = 1")
    (edited,) = read_code(CSP).files
    assert read_code(Mine).hash != before
    released = hashing._released() | {edited.name: edited.tree_hash}
    monkeypatch.setattr(hashing, "_released", lambda: released)
    assert (read_code(Mine).hash, read_code(CSP).hash) == (before, "released")
    monkeypatch.setattr(CSP, "version", 2)
    assert read_code(Mine).hash != before


def test_a_new_file_that_a_built_in_method_imports_counts(clone):
    add(clone / "dcda" / "method.py", "from . import extra")
    hashes = set()
    for text in ("WIDTH = 1", "WIDTH = 20"):
        (clone / "dcda" / "extra.py").write_text(text)
        hashes.add(read_code(DCDA).hash)
    assert len(hashes) == 2


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Return a function that imports the package `mine` afresh, and hashes its method."""
    (tmp_path / "mine").mkdir()
    source = "import helpers\nclass Mine:\n    def prepare(self): return 1\n"
    (tmp_path / "mine" / "__init__.py").write_text(source)
    (tmp_path / "helpers.py").write_text("WIDTH = 1")
    monkeypatch.syspath_prepend(tmp_path)

    def forget():
        for name in ("mine", "helpers"):
            sys.modules.pop(name, None)

    def code_hash():
        forget()
        return read_code(importlib.import_module("mine").Mine, out=tmp_path / "mine" / "out").hash

    yield code_hash
    forget()


@pytest.mark.parametrize("name", ["mine/layers.py", "mine/table.txt", "helpers.py"])
def test_the_hash_covers_what_a_plugin_ships_and_imports(package, tmp_path, name):
    before = package()
    (tmp_path / name).write_text("WIDTH = 20")
    assert package() != before


def test_the_hash_leaves_out_comments_and_what_tools_leave_behind(package, tmp_path):
    before, own = package(), tmp_path / "mine" / "__init__.py"
    own.write_text(f'"""A docstring."""\n\n\n{own.read_text()}# a comment\n')
    left = "unused.py mine/a.py~ mine/slurm-1.out mine/.git/HEAD mine/out/a.png mine/r/f-seed0/a.py"
    for name in left.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("WIDTH = 20")
    assert package() == before


def test_a_library_on_the_same_path_is_not_read(package, tmp_path):
    """As `pip install --target` leaves torch beside a plugin, on clusters."""
    (tmp_path / "helpers.py").write_text("def unused():\n    import large")
    (tmp_path / "large").mkdir()
    (tmp_path / "large" / "__init__.py").write_text("")
    (tmp_path / "large-1.0.dist-info").mkdir()
    (tmp_path / "large-1.0.dist-info" / "RECORD").write_text("large/__init__.py,,\n")
    package()
    files = read_code(sys.modules["mine"].Mine).files
    assert sorted(file.name for file in files) == ["helpers.py", "mine/__init__.py"]


def test_a_built_in_method_reads_nothing_beside_czsl_bench(clone, monkeypatch):
    (clone.parents[1] / "torch.py").write_text("")
    read, read_file = [], hashing.read_file
    monkeypatch.setattr(hashing, "read_file", lambda *a: read.append(a[0]) or read_file(*a))
    read_code(CSP)
    assert all(clone in path.parents for path in read)
    assert clone / "csp.py" in read


def test_an_edit_that_is_not_imported_is_not_taken_for_the_code(package, tmp_path, caplog):
    before = package()
    (tmp_path / "helpers.py").write_text("WIDTH = 20")
    assert read_code(sys.modules["mine"].Mine).hash == before
    assert "helpers.py was edited after Python imported it" in caplog.text
    importlib.reload(sys.modules["helpers"])
    assert read_code(sys.modules["mine"].Mine).hash == package() != before


def test_a_class_from_before_a_reload_is_not_taken_for_the_edit(package, tmp_path):
    before, own = package(), tmp_path / "mine" / "__init__.py"
    module = sys.modules["mine"]
    earlier = module.Mine
    importlib.reload(module)
    assert read_code(earlier).hash == before
    own.write_text(own.read_text().replace("return 1", "return 20"))
    importlib.reload(module)
    with pytest.raises(PluginError, match="from mine import Mine"):
        read_code(earlier)
    assert read_code(module.Mine).hash != before


def test_an_edit_between_the_import_and_the_first_run_is_refused(package, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    method = importlib.import_module("mine").Mine
    os.utime(tmp_path / "helpers.py", (time.time() + 5,) * 2)
    with pytest.raises(PluginError, match="Restart Python"):
        read_code(method)


CELL = """
import helpers
from dataclasses import dataclass
SIGN, TABLE = 1, {"a": [2]}
def helper(x=3, *, y=4): return 5 * SIGN + helpers.WIDTH
class Mine:
    grid = {"weight": [6]}
    @dataclass
    class Config:
        width: int = 7
    @property
    def depth(self): return 8
    def prepare(self): return helper() + TABLE["a"][0] + 9 + self.records
"""


def test_the_hash_follows_a_class_in_a_notebook(package, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))

    def typed(cell):
        exec(cell, vars(notebook))
        return read_code(notebook.Mine).hash

    before = typed(CELL)
    assert typed(f"\n\n{CELL}\nrecords = [0.5]") == before
    assert len({before, *(typed(CELL.replace(digit, "10")) for digit in "123456789")}) == 10
    (tmp_path / "helpers.py").write_text("WIDTH = 20")
    importlib.reload(notebook.helpers)
    assert typed(CELL) != before


SCRIPT = """from czsl_bench.methods.csp import CSP
from czsl_bench.runs.code.hashing import read_code

class Mine(CSP):
    width = {}

code_hash = read_code(Mine).hash
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    """An empty `__main__` that has a file."""
    module = ModuleType("__main__")
    module.__file__ = str(tmp_path / "script.py")
    monkeypatch.setitem(sys.modules, "__main__", module)
    return module


def test_a_script_that_is_run_again_in_one_process_counts_with_its_edit(script):
    """IPython's %run and Spyder keep one module for it."""
    hashes = []
    for width in (1, 20, 1):
        Path(script.__file__).write_text(SCRIPT.format(width))
        exec(compile(SCRIPT.format(width), script.__file__, "exec"), vars(script))
        hashes.append(script.code_hash)
    assert hashes[0] == hashes[2] != hashes[1]


def test_a_script_that_was_edited_since_it_started_is_refused(script):
    script.__loader__ = SourceFileLoader("__main__", script.__file__)
    running = compile(SCRIPT.format(1), script.__file__, "exec")
    Path(script.__file__).write_text(SCRIPT.format(20))
    with pytest.raises(PluginError, match="edited after"):
        exec(running, vars(script))
    Path(script.__file__).write_text(SCRIPT.format(1))
    exec(running, vars(script))
    assert script.code_hash


def test_classes_that_one_function_makes_differ_by_what_they_capture():
    def made(weight, scale):
        class Mine(Sound):
            own_weight = weight

            def encode(self, images):
                return scale * images

        return read_code(Mine).hash

    assert made(1, 1) == made(1, 1)
    assert len({made(1, 1), made(2, 1), made(1, 2)}) == 3

from types import SimpleNamespace

import pytest

import czsl_bench
from czsl_bench.api import MethodSpec, hookimpl
from czsl_bench.cli import main
from czsl_bench.registry import Registry
from czsl_bench.training import loop

QUICK = ["precision=float32", "device=cpu", "train.epochs=2", "train.batch_size=10"]


@pytest.fixture
def run(toy_folder, tmp_path):
    def call(methods="csp", *overrides, plugin=None, **options):
        if plugin:
            hook = hookimpl(lambda: [MethodSpec("custom", plugin)])
            options["registry"] = Registry({"mine": SimpleNamespace(czsl_methods=hook)})
        options = {
            "datasets": toy_folder,
            "backbone": "tiny-clip",
            "out": tmp_path / "out",
        } | options
        return czsl_bench.run(methods, overrides=[*QUICK, *overrides], **options)

    return call


@pytest.fixture
def command(toy_folder, tmp_path, capsys):
    def call(*words):
        flags = [
            "--datasets",
            str(toy_folder),
            "--backbone",
            "tiny-clip",
            "--out",
            str(tmp_path / "out"),
        ]
        return main(["run", *QUICK, *flags, *words]), *capsys.readouterr()

    return call


@pytest.fixture
def no_training(monkeypatch):
    return lambda: monkeypatch.setattr(loop.Trainer, "fit", lambda self: pytest.fail("trained"))

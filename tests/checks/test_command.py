import os

import pytest
from checks import faulty, specimens
from installing import expose

import czsl_bench
from czsl_bench.api import ConfigError, MethodSpec
from czsl_bench.checks import assert_passes
from czsl_bench.cli import main

pytestmark = pytest.mark.slow

PLUGIN = """
from checks import faulty, specimens
from czsl_bench.api import BackboneSpec, Method, MethodSpec, hookimpl

@hookimpl
def czsl_methods():
    classes = {"unusual": specimens.Unusual, "mixer": faulty.MixesBehindZero, "bare": Method}
    return [MethodSpec(name, cls) for name, cls in classes.items()]

@hookimpl
def czsl_backbones():
    return [BackboneSpec("micro", specimens.load_micro)]
"""


def test_a_failure_exits_1_names_the_plugin_and_spares_the_others(tmp_path, capsys):
    with expose(tmp_path, "czsl-lab", {"lab": "lab"}, {"lab.py": PLUGIN}):
        code = main(["check", "bare,mixer,unusual", "method.dropout=0.1", "--backbone", "micro"])
    bare, mixer, *unusual = capsys.readouterr().out.split("\nMethod ")
    assert code == 1
    assert "'bare' of plugin 'lab' (package czsl-lab) has no `prepare`" in bare
    assert mixer.startswith("'mixer' of plugin 'lab' (package czsl-lab) on micro")
    assert "FAILED batch: Scores change by up to" in mixer
    assert "Likely cause: " in mixer
    assert len(unusual) == 2
    assert "FAILED" not in "".join(unusual)


def test_a_zero_shot_method_passes_on_both_backbones_and_leaves_nothing(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CZSL_BENCH_CACHE", str(tmp_path / "cache"))
    assert main(["check", "clip"]) == 0
    out = capsys.readouterr().out
    assert "on tiny-clip" in out
    assert "on tiny-siglip" in out
    assert out.count("does not apply: training, gradients, frozen, loss, checkpoint\n") == 2
    assert not list(tmp_path.iterdir())
    assert os.environ["CZSL_BENCH_CACHE"] == str(tmp_path / "cache")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["cpp"], "Did you mean 'csp'?"),
        ([","], "No methods were given"),
        (["csp", "--backbone", "tiny-clp"], "Did you mean 'tiny-clip'?"),
        (["csp", "--backbone", "tiny-clip", "backbone.name=tiny-siglip"], "Give one"),
        (["csp", "method.dropot=0.1"], "Did you mean 'method.dropout'?"),
        (["csp", "precision=bfloat16"], "Set it to float32"),
        (["dcda_prg", "method.v_blocks=9"], "at most the tower's 8 blocks"),
    ],
)
def test_a_mistake_in_the_request_exits_2(arguments, words, capsys):
    assert main(["check", *arguments]) == 2
    assert words in capsys.readouterr().err


def test_assert_passes_raises_the_report():
    options = {"backbone": "micro", "registry": specimens.micro_registry()}
    assert_passes(MethodSpec("csp", "checks.specimens:Sound"), **options)  # no clash of names
    with pytest.raises(AssertionError, match=r"(?s)skipped until.*FAILED scores"):
        assert_passes(faulty.Transposed, **options)
    with pytest.raises(ConfigError, match="its MethodSpec or its class"):
        czsl_bench.check([object()], **options)

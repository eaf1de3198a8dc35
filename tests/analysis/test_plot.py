import json
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

import czsl_bench
from czsl_bench.analysis.finished import FinishedRun, Places
from czsl_bench.analysis.samples import primitive_maps
from czsl_bench.api import Needs
from czsl_bench.cli import main
from czsl_bench.errors import ConfigError
from czsl_bench.methods.clip import ZeroShot
from czsl_bench.registry import Registry

pytestmark = pytest.mark.slow

STARTS = {"png": b"\x89PNG", "svg": b"<?xml", "pdf": b"%PDF"}


@pytest.fixture
def drawn(monkeypatch):
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: (figures.append(f), save(f, *a, **k)))
    return figures


@pytest.mark.parametrize("format", STARTS)
def test_each_format_is_written_and_repeats_byte_for_byte(runs, tmp_path, format):
    paths = [tmp_path / f"{name}.{format}" for name in "ab"]
    for path in paths:
        assert main(["plot", "curve", runs["clip"]["run_dir"], "--output", str(path)]) == 0
    assert paths[0].read_bytes().startswith(STARTS[format])
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_curves_are_the_records_and_only_comparable_ones_share_a_panel(runs, tmp_path, drawn):
    odd = runs["compcos"] | {"image_size": 64, "method": r"$\broken{"}
    (tmp_path / "odd.json").write_text(json.dumps(odd))
    given = [runs["clip"]["run_dir"], runs["dcda_prg"]["run_dir"], tmp_path / "odd.json"]
    czsl_bench.plot("curve", given, tmp_path / "curves.svg", world="open")
    together, apart = drawn[0].axes
    assert (len(together.lines), len(apart.lines)) == (2, 1)
    assert len({(line.get_marker(), line.get_linestyle()) for line in together.lines}) == 2
    for side, values in zip(("seen", "unseen"), apart.lines[0].get_data(), strict=True):
        assert values == pytest.approx(100 * np.array(odd["curves"]["open"][side]))


def test_curves_need_no_torch(runs, tmp_path):
    code = "import sys, czsl_bench; czsl_bench.plot('curve', *sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, runs["clip"]["run_dir"], tmp_path / "curve.png"]
    assert "torch" not in subprocess.check_output(command, text=True).split()


def test_tsne_draws_seen_images_solid_and_unseen_hollow(runs, tmp_path, drawn):
    given = [runs[name]["run_dir"] for name in ("dcda_prg", "clip")]
    czsl_bench.plot("tsne", given, tmp_path / "map.png", objs="car,cat,tree")
    assert [axes.get_title().split(": ")[1] for axes in drawn[0].axes] == [
        "attribute features, by attribute",
        "object features, by object",
        "image features, by attribute",
        "image features, by object",
    ]
    counts = {True: 0, False: 0}
    for points in drawn[0].axes[0].collections:
        counts[len(points.get_facecolors()) > 0] += len(points.get_offsets())
    assert counts == {True: 9, False: 12}
    assert [t.get_text() for t in drawn[0].axes[3].get_legend().texts] == ["car", "cat", "tree"]


def test_a_few_images_have_the_features_that_they_have_among_all(runs):
    run = [FinishedRun.open(runs["dcda_prg"]["run_dir"], Places())]
    few, _ = primitive_maps(run, None, [["old"], ["traffic_light"]], 0, ())[0]
    many, _ = primitive_maps(run, None, [["old", "wet", "orange"], None], 0, ())[0]
    assert few.names == many.names[:6] == ["old"] * 6
    np.testing.assert_allclose(few.features, many.features[:6], atol=1e-5)


def test_a_transductive_methods_features_stay_with_their_images(toy_folder, tmp_path):
    class Shuffled(ZeroShot):
        @classmethod
        def needs(cls, config):
            return Needs(transductive=True)

    names, registry = Registry().with_methods(["clip", Shuffled])
    options = {"backbone": "tiny-clip", "worlds": "closed", "overrides": ["precision=float32"]}
    records = czsl_bench.run(names, toy_folder, out=tmp_path, registry=registry, **options)
    both = [FinishedRun.open(each["run_dir"], Places(registry=registry)) for each in records]
    for wanted in ([None, None], [["old"], ["traffic_light"]]):  # the whole split, and a sample
        for plain, shuffled in zip(*primitive_maps(both, None, wanted, 0, ()), strict=True):
            np.testing.assert_allclose(shuffled.features, plain.features, atol=1e-5)


def test_the_gallery_shows_successes_and_failures_with_their_top_three(runs, tmp_path, drawn):
    czsl_bench.plot("gallery", runs["compcos"]["run_dir"], tmp_path / "gallery.pdf")
    assert [axes.get_title() for axes in drawn[0].axes] == ["Success"] * 3 + ["Failure"] * 2
    for axes in drawn[0].axes:
        truth, *top = (text.get_text() for text in axes.texts)
        assert len(top) == 3
        assert (top[0] == f"✓ {truth}") == (axes.get_title() == "Success")


@pytest.mark.parametrize(
    ("kind", "name", "options", "message"),
    [
        ("curve", "plot.jpg", {}, r"\.png, \.svg, \.pdf"),
        ("bars", "plot.png", {}, "curve, accuracy, tsne"),
        ("curve", "plot.png", {"attrs": "old"}, "plot tsne"),
        ("tsne", "plot.png", {"attrs": "oldd"}, "Did you mean 'old'"),
    ],
)
def test_mistakes_are_named(runs, tmp_path, kind, name, options, message):
    with pytest.raises(ConfigError, match=message):
        czsl_bench.plot(kind, runs["clip"]["run_dir"], tmp_path / name, **options)
    assert not list(tmp_path.iterdir())

"""Names in scripts that matplotlib's own font lacks."""

import warnings

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

from czsl_bench.reporting.plots import fonts
from czsl_bench.reporting.plots.style import figure


def write_font(path, letters):
    """A font that draws each of its letters as a triangle."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((400, 800))
    pen.lineTo((800, 0))
    pen.closePath()
    font = FontBuilder(1000)
    font.setupGlyphOrder([".notdef", "triangle"])
    font.setupCharacterMap(dict.fromkeys(map(ord, letters), "triangle"))
    font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "triangle": pen.glyph()})
    font.setupHorizontalMetrics({".notdef": (900, 0), "triangle": (900, 0)})
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Triangles", "styleName": "Regular", "psName": "Triangles"})
    font.setupOS2()
    font.setupPost()
    font.save(path)
    return str(path)


@pytest.fixture
def draw(tmp_path, monkeypatch):
    def with_fonts(*installed):
        monkeypatch.setattr(font_manager, "findSystemFonts", lambda: installed)
        with warnings.catch_warnings(action="error"), figure(tmp_path / "p.svg", 2, 2) as drawn:
            drawn.subplots().set_title("红 くるま")
        return (tmp_path / "p.svg").read_text(encoding="utf-8")

    fonts._warn_once.cache_clear()
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    return with_fonts


def test_an_installed_font_draws_them(draw, tmp_path, caplog):
    assert 'id="Triangles-' in draw(write_font(tmp_path / "t.ttf", "红くるま"))
    assert "No installed font" not in caplog.text


def test_without_one_a_single_warning_names_a_font_to_install(draw, caplog):
    draw()
    draw()
    assert caplog.text.count("install Noto Sans CJK") == 1

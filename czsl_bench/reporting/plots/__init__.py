"""Figures, drawn with matplotlib from plain data."""

PLOT_SUFFIXES = (".png", ".svg", ".pdf")

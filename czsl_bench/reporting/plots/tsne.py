"""t-SNE maps of features: solid marks for images of seen pairs, hollow for unseen."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from czsl_bench.errors import DataError
from czsl_bench.reporting.plots.style import COLOURS, MARKERS, figure, legend_below, wrapped


class FeatureMap(NamedTuple):
    title: str
    features: np.ndarray  # [N, E]
    names: Sequence[str]  # each image's attribute, or object
    seen: np.ndarray  # [N]


def draw_maps(rows: Sequence[Sequence[FeatureMap]], path: Path) -> None:
    """Draw a row for each run. The maps of a column show the same images, and share a legend."""
    with figure(path, 3.8 * len(rows[0]), 3.3 * len(rows) + 1) as drawn:
        grid = drawn.subplots(len(rows), len(rows[0]), squeeze=False)
        for row, maps in zip(grid, rows, strict=True):
            for axes, each in zip(row, maps, strict=True):
                _map(axes, each)
        for axes, each in zip(grid[-1], rows[-1], strict=True):
            names = [wrapped(name, width=16) for name in dict.fromkeys(each.names)]
            keys = [
                Line2D([], [], ls="", c=COLOURS[i], marker=MARKERS[i]) for i in range(len(names))
            ]
            legend_below(axes, keys, names, gap=0, ncols=3, handletextpad=0)
        drawn.supxlabel("t-SNE of test images. Solid: a seen pair. Hollow: unseen.", fontsize=8)


def _map(axes: Axes, shown: FeatureMap) -> None:
    points, names = _embedded(shown), np.array(shown.names)
    for number, name in enumerate(dict.fromkeys(shown.names)):
        for seen in (True, False):
            x, y = points[(names == name) & (shown.seen == seen)].T
            axes.scatter(
                x,
                y,
                s=18,
                marker=MARKERS[number],
                facecolors=COLOURS[number] if seen else "none",
                edgecolors=COLOURS[number],
                linewidths=0.7,
            )
    axes.set(title=wrapped(shown.title), xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="0.7")


def _embedded(shown: FeatureMap) -> np.ndarray:
    from sklearn.manifold import TSNE

    features = shown.features
    if not np.isfinite(features).all() or len(np.unique(features, axis=0)) < 4:
        raise DataError(
            f"t-SNE needs four or more distinct, finite points ({shown.title}). "
            "Name more with --attrs and --objs, or plot another run."
        )
    return TSNE(perplexity=min(30, (len(features) - 1) / 3), random_state=0).fit_transform(features)

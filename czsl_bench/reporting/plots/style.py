"""What every figure shares: a look that survives print and colour blindness, and saving."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from czsl_bench.reporting.cells import one_line
from czsl_bench.reporting.plots.fonts import add_fallback_fonts
from czsl_bench.runtime.files import atomic_path

# Okabe and Ito's palette, with a grey in place of its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9", "#777777")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
_DASHES = ("-", "--", "-.", ":")
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#dddddd",
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "text.parse_math": False,  # a name may hold a dollar
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.hashsalt": "czsl-bench",
}
_NO_DATE: dict[str, Any] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


@contextmanager
def figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of this size in inches, and save it in the format of the path's suffix."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # one message stands for them all
        drawn = Figure(figsize=(width, height), layout="constrained")
        yield drawn
        add_fallback_fonts(drawn)
        format = path.suffix[1:].lower()
        content = io.BytesIO()  # the PDF writer hides a full disk behind an error of its own
        drawn.savefig(content, format=format, dpi=200, metadata=_NO_DATE[format])
        with atomic_path(path) as temporary:
            temporary.write_bytes(content.getbuffer())


def line_style(number: int) -> dict[str, Any]:
    """Tell series apart by marker and dashes too, never by colour alone."""
    lap, place = divmod(number, len(COLOURS))
    return {
        "color": COLOURS[place],
        "marker": MARKERS[(place + lap) % len(MARKERS)],
        "linestyle": _DASHES[(place + lap) % len(_DASHES)],
    }


def legend_below(
    axes: Axes, keys: Sequence[Artist], names: Sequence[str], gap: float, **options: Any
) -> None:
    """Put a legend where it covers nothing; `gap` is a share of the panel's height."""
    anchor = (0.5, -gap)
    axes.legend(keys, names, loc="upper center", bbox_to_anchor=anchor, columnspacing=1, **options)


def wrapped(*lines: str, width: int = 52) -> str:
    """Return a title whose lines fit a panel."""
    return "\n".join(textwrap.fill(one_line(line), width) for line in lines)

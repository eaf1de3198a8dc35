"""Each run's accuracy, with a line for each attribute and for each object."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from czsl_bench.reporting.cells import one_line
from czsl_bench.reporting.plots.style import figure, line_style, wrapped

Primitive = Sequence[Mapping[str, Any]]  # its `name`, `images` and `accuracy` in each run


def draw_accuracy(
    panels: Mapping[str, Sequence[Primitive]], runs: Sequence[str], title: str, path: Path
) -> None:
    lines = max(map(len, panels.values()))
    with figure(path, 7.2, 1.5 + lines * (0.16 + 0.025 * len(runs))) as drawn:
        drawn.suptitle(wrapped(title, width=100), size=9)
        for number, (heading, primitives) in enumerate(panels.items(), start=1):
            axes = drawn.add_subplot(1, len(panels), number)
            for run, label in enumerate(runs):
                offset = 0.5 * (run - (len(runs) - 1) / 2) / len(runs)  # equal values stay visible
                values = [100 * each[run]["accuracy"] for each in primitives]
                places = [place + offset for place in range(len(primitives))]
                style: dict[str, Any] = line_style(run) | {"linestyle": "none"}
                axes.plot(values, places, label=one_line(label), clip_on=False, **style)
            names = [one_line(f"{each[0]['name']} ({each[0]['images']})") for each in primitives]
            axes.set_yticks(range(len(names)), names)
            axes.set(title=heading, xlabel="%", xlim=(0, 100), ylim=(len(names) - 0.5, -0.5))
            axes.grid()
        handles = axes.get_lines()
        drawn.legend(handles, list(map(one_line, runs)), loc="outside lower center", ncols=4)

"""Makes a figure of some runs."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from czsl_bench.config import WORLDS, Overrides, listed, require, require_choice
from czsl_bench.errors import ConfigError, DataError, require_extra
from czsl_bench.reporting.aggregate import summarise
from czsl_bench.reporting.codes import of_chosen_code
from czsl_bench.reporting.collect import collect, warn_of_stale_open_worlds
from czsl_bench.reporting.plots import PLOT_SUFFIXES
from czsl_bench.runtime.files import output_path, user_path

if TYPE_CHECKING:
    from czsl_bench.analysis.finished import Places
    from czsl_bench.registry import Registry

KINDS = ("curve", "accuracy", "tsne", "gallery", "wins")


def plot(
    kind: str,
    runs: str | Path | Iterable[str | Path],
    output: str | Path,
    *,
    world: str | None = None,
    attrs: str | Iterable[str] | None = None,
    objs: str | Iterable[str] | None = None,
    seed: int = 0,
    out: str | Path = "results",
    dataset: str | Path | None = None,
    data_root: str | Path | None = None,
    overrides: Overrides = (),
    registry: "Registry | None" = None,
) -> Path:
    """Draw one of KINDS into a PNG, SVG or PDF file.

    A curve needs only records, so it takes any files or folders of them. "accuracy" and "wins"
    take experiments as `compare` does. `attrs` and `objs` choose what t-SNE and "accuracy" show,
    and `seed` which images are drawn.
    """
    require_choice("kind", kind, KINDS)
    require(seed >= 0, "seed", seed, "0 or more")
    if world is not None:
        require_choice("world", world, WORLDS)
    if kind not in ("tsne", "accuracy") and (attrs or objs):
        raise ConfigError(
            "--attrs and --objs choose what `plot tsne` and `plot accuracy` show. "
            "Leave them out here."
        )
    wanted = [listed(*each) if each[1] else None for each in (("attrs", attrs), ("objs", objs))]
    if kind == "tsne":
        require_extra("sklearn", "tsne", "`plot tsne`")
    path = output_path(output, PLOT_SUFFIXES)
    given = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
    if not given:
        raise ConfigError("No runs were given. Name at least one run's folder.")
    if kind == "curve":
        _curve([user_path(run) for run in given], world, path)
        return path

    from czsl_bench.analysis.finished import FinishedRun, Places

    places = Places(dataset, data_root, registry, out)
    if kind == "accuracy":
        _accuracy(given, places, world, wanted, path)
        return path
    if kind == "wins":
        _wins(given, places, world, seed, path)
        return path

    from czsl_bench.analysis.samples import gallery_rows, primitive_maps

    opened = [FinishedRun.open(run, places) for run in given]
    if kind == "tsne":
        from czsl_bench.reporting.plots.tsne import draw_maps

        draw_maps(primitive_maps(opened, world, wanted, seed, overrides), path)
    else:
        from czsl_bench.reporting.plots.gallery import draw_gallery

        draw_gallery(gallery_rows(opened, world, seed, overrides), path)
    return path


def _curve(paths: Sequence[Path], world: str | None, path: Path) -> None:
    from czsl_bench.reporting.plots.curves import draw_curves

    found = collect(paths)
    warn_of_stale_open_worlds(found)
    summaries = summarise(of_chosen_code(found), "standard")
    if not (shown := [summary for summary in summaries if world in (None, summary.ranking.world)]):
        where = f" of the {world} world" if summaries else ""
        raise DataError(f"No result records{where} were found. Name the folders of finished runs.")
    draw_curves(shown, path)


def _accuracy(
    given: Sequence[str | Path],
    places: "Places",
    world: str | None,
    wanted: Sequence[Sequence[str] | None],
    path: Path,
) -> None:
    from czsl_bench.analysis.accuracy import by_primitive, plotted, title
    from czsl_bench.analysis.experiments import labels
    from czsl_bench.analysis.seeds import open_comparable
    from czsl_bench.reporting.plots.accuracy import draw_accuracy

    experiments = open_comparable(given, places)
    world, panels = experiments[0][0].world(world), {}
    for (group, every), names in zip(by_primitive(experiments, world).items(), wanted, strict=True):
        shown = plotted(every, names)
        some = f"{len(shown)} of {len(every)} " if len(shown) < len(every) else ""
        panels[f"{some}{group} (test images)".capitalize()] = shown
    draw_accuracy(panels, labels(experiments), title(experiments, world), path)


def _wins(
    given: Sequence[str | Path], places: "Places", world: str | None, seed: int, path: Path
) -> None:
    from czsl_bench.analysis.seeds import open_comparable
    from czsl_bench.analysis.wins import win_rows
    from czsl_bench.reporting.plots.gallery import draw_wins

    if len(given) != 2:
        raise ConfigError(f"`plot wins` compares two runs, and got {len(given)}. Name two.")
    experiments = open_comparable(given, places)
    draw_wins(win_rows(experiments, experiments[0][0].world(world), seed), path)

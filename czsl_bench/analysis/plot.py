"""Makes a figure of some runs."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from czsl_bench.config import WORLDS, Overrides, listed, require, require_choice
from czsl_bench.errors import ConfigError, DataError, require_extra
from czsl_bench.registry import Registry
from czsl_bench.reporting.aggregate import summarise
from czsl_bench.reporting.codes import of_chosen_code
from czsl_bench.reporting.collect import collect, warn_of_stale_open_worlds
from czsl_bench.reporting.plots import PLOT_SUFFIXES
from czsl_bench.runtime.files import output_path, user_path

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
    registry: Registry | None = None,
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
    if kind == "wins" and len(given) != 2:
        raise ConfigError(f"`plot wins` compares two runs, and got {len(given)}. Name two.")
    if kind == "curve":
        _curve([user_path(run) for run in given], world, path)
        return path

    # These import torch, which neither a curve nor --help needs.
    from czsl_bench.analysis import accuracy, samples, wins
    from czsl_bench.analysis.experiments import labels
    from czsl_bench.analysis.finished import FinishedRun, Places
    from czsl_bench.analysis.seeds import open_comparable
    from czsl_bench.reporting.plots.accuracy import draw_accuracy
    from czsl_bench.reporting.plots.gallery import draw_gallery, draw_wins
    from czsl_bench.reporting.plots.tsne import draw_maps

    places = Places(dataset, data_root, registry, out)
    if kind in ("tsne", "gallery"):
        opened = [FinishedRun.open(run, places) for run in given]
        if kind == "tsne":
            draw_maps(samples.primitive_maps(opened, world, wanted, seed, overrides), path)
        else:
            draw_gallery(samples.gallery_rows(opened, world, seed, overrides), path)
        return path
    experiments = open_comparable(given, places)
    world = experiments[0][0].world(world)
    if kind == "wins":
        draw_wins(wins.win_rows(experiments, world, seed), path)
    else:
        panels = accuracy.panels(experiments, world, wanted)
        draw_accuracy(panels, labels(experiments), accuracy.title(experiments, world), path)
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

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
    from czsl_bench.registry import Registry

KINDS = ("curve", "tsne", "gallery")


def plot(
    kind: str,
    runs: str | Path | Iterable[str | Path],
    output: str | Path,
    *,
    world: str | None = None,
    attrs: str | Iterable[str] | None = None,
    objs: str | Iterable[str] | None = None,
    seed: int = 0,
    dataset: str | Path | None = None,
    data_root: str | Path | None = None,
    overrides: Overrides = (),
    registry: "Registry | None" = None,
) -> Path:
    """Draw a "curve", "tsne" or "gallery" of the runs into a PNG, SVG or PDF file.

    A curve needs only records, so it takes any files or folders of them. `attrs` and `objs`
    choose what t-SNE shows, and `seed` which images t-SNE and the gallery draw.
    """
    require_choice("kind", kind, KINDS)
    require(seed >= 0, "seed", seed, "0 or more")
    if world is not None:
        require_choice("world", world, WORLDS)
    if kind != "tsne" and (attrs or objs):
        raise ConfigError("--attrs and --objs choose what `plot tsne` shows. Leave them out here.")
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
    from czsl_bench.analysis.samples import gallery_rows, primitive_maps

    opened = [FinishedRun.open(run, Places(dataset, data_root, registry)) for run in given]
    if kind == "tsne":
        from czsl_bench.reporting.plots.tsne import draw_maps

        wanted = [listed(*each) if each[1] else None for each in (("attrs", attrs), ("objs", objs))]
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

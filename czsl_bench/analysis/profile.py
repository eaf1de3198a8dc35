"""Measures what a finished run's model costs: its parameters, FLOPs and time for one image."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from torch.utils.module_tracker import ModuleTracker

from czsl_bench.analysis.experiments import Seeds, labels, open_experiments
from czsl_bench.analysis.finished import Places
from czsl_bench.analysis.model import TrainedModel
from czsl_bench.config import Overrides, require
from czsl_bench.errors import BenchError, ConfigError
from czsl_bench.registry import Registry
from czsl_bench.reporting.formats import FORMATS, format_of, write_tables
from czsl_bench.reporting.tables.cost import cost_table
from czsl_bench.runtime.files import output_path, write_text
from czsl_bench.training.method_calls import Prepared, encode, score

log = logging.getLogger("czsl_bench")

MAX_BATCH_SIZE = 4096
_FEWEST_BATCHES, _FEWEST_SECONDS = 3, 0.5  # that are timed


def profile(
    runs: str | Path | Iterable[str | Path],
    *,
    batch_size: int = 32,
    world: str | None = None,
    output: str | Path | None = None,
    out: str | Path = "results",
    dataset: str | Path | None = None,
    data_root: str | Path | None = None,
    overrides: Overrides = (),
    registry: Registry | None = None,
) -> list[dict[str, Any]]:
    """Return each experiment's `parameters`, `trained_parameters`, `gflops` and `ms_per_image`.

    The last two are of one image, from pixels to the scores of candidates that are prepared
    already. Runs are named as for `compare`, and a folder or a name may stand for several.
    `output` is a file for the table, in the format of its suffix.
    """
    require(1 <= batch_size <= MAX_BATCH_SIZE, "batch_size", batch_size, f"1 to {MAX_BATCH_SIZE}")
    path = None if output is None else output_path(output, FORMATS.values())
    given = [runs] if isinstance(runs, str | Path) else list(runs)
    if not given:
        raise ConfigError("No runs were given. Name at least one run's folder.")
    places = Places(dataset, data_root, registry, out)
    experiments = _with_models([each for run in given for each in open_experiments(run, places)])
    worlds = [seeds[0].world(world) for seeds in experiments]
    costs = []
    for seeds, label, own in zip(experiments, labels(experiments), worlds, strict=True):
        log.info("Measuring %s.", label)
        costs.append({"name": label} | _measure(TrainedModel(seeds[0], own, overrides), batch_size))
        _keep_for_tables(seeds, costs[-1])
    if path:
        write_text(path, write_tables([cost_table(costs)], format_of(path)))
    return costs


def _with_models(experiments: Sequence[Seeds]) -> list[Seeds]:
    external = [seeds[0] for seeds in experiments if seeds[0].record.external]
    if len(external) == len(experiments):
        raise ConfigError(
            f"{external[0].folder} was made from saved scores, and holds no model. "
            "Name a run of `run`."
        )
    for run in external:
        log.warning("%s is left out: it was made from saved scores.", run.record.method)
    return [seeds for seeds in experiments if not seeds[0].record.external]


def _measure(model: TrainedModel, batch_size: int) -> dict[str, Any]:
    record, compute = model.run.record, model.method.backbone.compute
    parameters = sum(param.numel() for param in model.method.parameters())
    with model.scorer.from_trained_state():
        prepared = model.scorer.prepared(model.setting.world)
        seconds = _seconds(model, prepared, _pixels(model, batch_size))
        counter = FlopCounterMode(display=False)
        counter.mod_tracker = _NoModules()
        with _unfused_attention(), counter:
            _scores(model, prepared, _pixels(model, 1))
    return {
        **{key: getattr(record, key) for key in ("method", "dataset", "backbone", "config_hash")},
        "parameters": parameters,
        "trained_parameters": record.trained_parameters,
        "gflops": counter.get_total_flops() / 1e9,
        "ms_per_image": 1000 * seconds / batch_size,
        "batch_size": batch_size,
        "image_size": record.image_size,
        "world": model.setting.world,
        "candidates": prepared.count,
        "precision": compute.precision,
        "hardware": compute.describe(),
        "run_dir": str(model.run.folder.resolve()),
    }


def _pixels(model: TrainedModel, count: int) -> Tensor:
    """Return random images [B, 3, S, S], or [B, 1 + views, 3, S, S] if the method takes views."""
    method, size = model.method, model.run.record.image_size
    views = method.needs(method.config).views
    shape = (count, *([1 + views] if views else []), 3, size, size)
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(method.device)


@torch.no_grad()
def _scores(model: TrainedModel, prepared: Prepared, pixels: Tensor) -> Tensor:
    """Score images as evaluation does, but with no cache. The result is on the CPU."""
    method = model.method
    with method.backbone.compute.autocast():
        features = method.backbone.image.trunk(pixels.flatten(0, -4), method.frozen_depth)
    encoded = encode(method, features.float().unflatten(0, pixels.shape[:-3]))
    blocks = [
        score(method, encoded, prepared, columns, len(pixels), model.setting.inference)
        for _, columns in model.scorer.columns(prepared)
    ]
    return torch.cat(blocks, dim=1).cpu()  # the copy waits for a GPU


def _seconds(model: TrainedModel, prepared: Prepared, pixels: Tensor) -> float:
    """Return the median time of a batch, after one that warms up."""
    _scores(model, prepared, pixels)
    times: list[float] = []
    while len(times) < _FEWEST_BATCHES or sum(times) < _FEWEST_SECONDS:
        start = time.perf_counter()
        _scores(model, prepared, pixels)
        times.append(time.perf_counter() - start)
    return median(times)


class _NoModules(ModuleTracker):
    """Only the total is needed, and the tracker's hooks fail if a module is given a parameter."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass


@contextmanager
def _unfused_attention() -> Iterator[None]:
    """The counter takes the CPU's attention kernel and nn.MultiheadAttention's fast path for 0."""
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)


def _keep_for_tables(seeds: Seeds, cost: dict[str, Any]) -> None:
    """Add the counts to each seed's record."""
    try:
        for run in seeds:
            with run.files.amending() as record:
                gflops = record.get("profile", {}).get("gflops", {})
                gflops[cost["world"]] = cost["gflops"]
                record["profile"] = {"parameters": cost["parameters"], "gflops": gflops}
    except BenchError as error:
        log.warning("Tables will lack the counts of %s. %s", cost["name"], error)

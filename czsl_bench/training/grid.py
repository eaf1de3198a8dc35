"""Runs a grid of methods, datasets and seeds. It is safe to repeat."""

import gc
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from czsl_bench.config import WORLDS
from czsl_bench.errors import BenchError, PluginError, ResourceError, RunsFailed
from czsl_bench.files import portable_name
from czsl_bench.registry import Registry
from czsl_bench.training.build import repeatable
from czsl_bench.training.cost import CostMeter
from czsl_bench.training.experiment import Experiment
from czsl_bench.training.feasibility import feasibility_file
from czsl_bench.training.folder import RunFolder
from czsl_bench.training.plan import RunPlan, plan_runs
from czsl_bench.training.record import make_record

log = logging.getLogger("czsl_bench")


def run(
    methods: str | Iterable[str],
    datasets: str | Path | Iterable[str | Path] = "demo",
    *,
    backbone: str | None = None,
    seeds: int | str | Iterable[int] = 0,
    worlds: str | Iterable[str] = WORLDS,
    data_root: str | Path | None = None,
    out: str | Path = "results",
    overrides: Sequence[str] | Mapping[str, Any] = (),
    force: bool = False,
    dry_run: bool = False,
    allow_flaws: bool = False,
    registry: Registry | None = None,
) -> list[dict[str, Any]]:
    """Train and score each method; return the result records, each with its `run_dir`.

    A finished run is returned as it is and an interrupted one resumes, unless `force` is set.
    If some runs fail the others still finish, and `RunsFailed` then holds their records.
    With `dry_run` nothing runs, and each item says what would happen, as its `status`.
    With `allow_flaws`, unusable or leaked images in a dataset only warn.
    """
    registry = registry or Registry()
    plans = plan_runs(
        *(methods, datasets),
        backbone=backbone,
        seeds=seeds,
        worlds=worlds,
        data_root=data_root,
        out=out,
        overrides=overrides,
        registry=registry,
        allow_flaws=allow_flaws,
    )
    if dry_run:
        return [_preview(plan, force) for plan in plans]
    records, failures = [], []
    for number, plan in enumerate(plans, start=1):
        log.info("[%d/%d] %s", number, len(plans), plan.label)
        try:
            records.append(
                {**run_one(plan, registry, force), "run_dir": str(plan.folder.resolve())}
            )
        except Exception as error:
            failures.append((plan.label, _explained(error, plan)))
            if number < len(plans):
                log.warning("%s failed; going on with the rest.", plan.label)
        gc.collect()
    if failures:
        raise RunsFailed(records, failures)
    return records


def run_one(plan: RunPlan, registry: Registry, force: bool = False) -> dict[str, Any]:
    """Return the run's record, doing only the work that is not done yet."""
    folder = RunFolder(plan)
    with folder.locked():
        earlier = _earlier_record(folder, force)
        if earlier and not force and _is_finished(folder, earlier):
            log.info("Finished earlier; --force runs it again.")
            return _noting_old_code(earlier, plan)
        if force:
            folder.discard_unfinished()
        # A record never loses a world that it had.
        worlds = [w for w in WORLDS if w in plan.worlds or (earlier and w in earlier["worlds"])]
        groups = {w: [w] for w in worlds} if plan.needs.per_world else {None: worlds}
        with CostMeter(plan.compute.device) as cost, repeatable(plan.compute.device):
            outcomes = {
                own: Experiment(plan, group, registry).run(folder, reuse=not force)
                for own, group in groups.items()
            }
        record = make_record(plan, list(outcomes.values()), cost)
        folder.finish(
            record,
            {own: each.history for own, each in outcomes.items() if each.history.epochs},
            {r.setting.world: r.test for each in outcomes.values() for r in each.results},
        )
        return _noting_old_code(record, plan)


def _is_finished(folder: RunFolder, record: Mapping[str, Any]) -> bool:
    plan = folder.plan
    if folder.has_unfinished() or not set(plan.worlds) <= set(record["worlds"]):
        return False
    # The config hash holds only the word "glove", since the closed world runs without the file.
    file = "open" in plan.worlds and feasibility_file(plan.config.eval.feasibility, plan.dataset)
    return not file or record["feasibility"]["name"] == portable_name(str(file))


def _noting_old_code(record: dict[str, Any], plan: RunPlan) -> dict[str, Any]:
    if record["code_hash"] != plan.code_hash:
        log.warning(
            "The code of %s or of czsl-bench has changed since this model was trained. "
            "--force trains it again.",
            plan.method.spec.name,
        )
    return record


def _earlier_record(folder: RunFolder, force: bool) -> dict[str, Any] | None:
    try:
        return folder.record()
    except BenchError as error:
        if force:
            return None
        raise type(error)(f"{error} --force replaces it.") from error


def _preview(plan: RunPlan, force: bool) -> dict[str, Any]:
    folder = RunFolder(plan)
    earlier = _earlier_record(folder, force)
    if force:
        status = "would run"
    elif earlier and _is_finished(folder, earlier):
        status = "finished"
    else:
        status = "would resume" if any(plan.folder.glob("*.safetensors")) else "would run"
    return {
        "method": plan.method.spec.name,
        "dataset": plan.dataset.name,
        "backbone": plan.portable_config["backbone"]["name"],
        "seed": plan.seed,
        "status": status,
        "run_dir": str(plan.folder.resolve()),
    }


def _explained(error: Exception, plan: RunPlan) -> Exception:
    """Name the plugin at fault, and let go of the failed run's tensors."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return ResourceError(
            "The device ran out of memory. Lower memory_gb or eval.batch_size, or lower "
            "train.batch_size and raise train.accumulate by the same factor."
        )
    if isinstance(error, PluginError) and "plugin" not in str(error):
        about = f"Method {plan.method.spec.name!r} of {plan.method.origin} breaks the interface."
        return PluginError(f"{about} {error}")
    if isinstance(error, BenchError):
        return type(error)(*error.args)
    log.error("%s failed on an unexpected error:", plan.label, exc_info=error)
    return RuntimeError(f"{type(error).__name__}: {error}")

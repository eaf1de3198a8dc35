"""Does what is left of one run, and nothing that is done already."""

import gc
import logging
from collections.abc import Mapping
from typing import Any

import torch

from czsl_bench.config import WORLDS
from czsl_bench.errors import BenchError, PluginError, ResourceError
from czsl_bench.registry import Registry
from czsl_bench.runs.cost import CostMeter
from czsl_bench.runs.experiment import Experiment
from czsl_bench.runs.feasibility import feasibility_file
from czsl_bench.runs.folder import RunFolder
from czsl_bench.runs.plan import RunPlan
from czsl_bench.runs.record import make_record
from czsl_bench.runtime.distributed import Processes
from czsl_bench.runtime.files import portable_name
from czsl_bench.runtime.seeds import repeatable

log = logging.getLogger("czsl_bench")


def attempt(plan: RunPlan, registry: Registry, processes: Processes) -> dict[str, Any] | Exception:
    """Return the run's record, or why it failed."""
    outcome = processes.attempt(
        lambda: _run(plan, registry, processes), lambda e: _explained(e, plan)
    )
    gc.collect()
    return outcome


def _run(plan: RunPlan, registry: Registry, processes: Processes) -> dict[str, Any]:
    folder = RunFolder(plan)

    def look() -> tuple[dict[str, Any] | None, bool, bool]:
        folder.start_over_if_forced()
        earlier = _earlier_record(folder)
        return earlier, _is_finished(folder, earlier), folder.is_forced

    with folder.locked(processes):
        earlier, finished, force = processes.run_on_main(look)
        if earlier and finished:
            log.info("Finished earlier; --force runs it again.")
            return _noting_old_code(earlier, plan)
        # A record never loses a world that it had.
        worlds = [w for w in WORLDS if w in plan.worlds or (earlier and w in earlier["worlds"])]
        groups = {w: [w] for w in worlds} if plan.needs.per_world else {None: worlds}
        with CostMeter(plan.compute.device) as cost, repeatable(plan.compute.device):
            outcomes = {
                own: Experiment(plan, group, registry, processes).run(folder, reuse=not force)
                for own, group in groups.items()
            }

        def finish() -> dict[str, Any]:
            record = make_record(plan, list(outcomes.values()), cost)
            folder.finish(
                record,
                {own: each.history for own, each in outcomes.items() if each.history.epochs},
                {r.setting.world: r.test for each in outcomes.values() for r in each.results},
            )
            return _noting_old_code(record, plan)

        return processes.run_on_main(finish)


def finished_record(plan: RunPlan) -> dict[str, Any] | None:
    """Return the run's record, if nothing is left to do."""
    folder = RunFolder(plan)
    earlier = _earlier_record(folder)
    return _noting_old_code(earlier, plan) if earlier and _is_finished(folder, earlier) else None


def preview(plan: RunPlan, force: bool) -> dict[str, Any]:
    """Say what running the plan would do."""
    return {
        "method": plan.method.spec.name,
        "dataset": plan.dataset.name,
        "backbone": plan.portable_config["backbone"]["name"],
        "seed": plan.seed,
        "status": "would run" if force else _status(plan),
        "run_dir": str(plan.folder.resolve()),
    }


def _status(plan: RunPlan) -> str:
    try:
        if finished_record(plan):
            return "finished"
    except BenchError as error:
        log.warning("%s", error)
        return "would fail"
    return "would resume" if RunFolder(plan).has_progress() else "would run"


def _is_finished(folder: RunFolder, record: Mapping[str, Any] | None) -> bool:
    plan = folder.plan
    if not record or folder.has_unfinished() or not set(plan.worlds) <= set(record["worlds"]):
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


def _earlier_record(folder: RunFolder) -> dict[str, Any] | None:
    try:
        return folder.record()
    except BenchError as error:
        if folder.is_forced:
            return None
        raise type(error)(f"{error} --force replaces it.") from error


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

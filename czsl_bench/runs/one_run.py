"""Does what is left of one run, and nothing that is done already."""

import gc
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from czsl_bench.config import WORLDS, flatten
from czsl_bench.errors import BenchError, PluginError, ResourceError, as_resource_error
from czsl_bench.registry import Registry
from czsl_bench.runs.announce import announce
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

_FINISHED = "Finished earlier; --force runs it again."


def attempt(plan: RunPlan, registry: Registry, processes: Processes) -> dict[str, Any] | Exception:
    """Return the run's record, or why it failed."""
    outcome = processes.attempt(
        lambda: _run(plan, registry, processes), lambda e: explained(e, plan)
    )
    if isinstance(outcome, Exception) and processes.is_main:
        RunFolder(plan).note_failure(outcome)
    gc.collect()
    return outcome


def _run(plan: RunPlan, registry: Registry, processes: Processes) -> dict[str, Any]:
    folder = RunFolder(plan)

    def look() -> tuple[dict[str, Any] | None, bool, bool]:
        folder.start_over_if_forced()
        earlier = _earlier_record(folder)
        return earlier, _is_finished(folder, earlier), folder.is_forced

    # A finished run needs no lock, so its results folder may be read-only.
    if record := processes.run_on_main(lambda: finished_record(plan)):
        log.info(_FINISHED)
        return record
    with folder.locked(processes):
        earlier, finished, force = processes.run_on_main(look)
        if earlier and finished:
            log.info(_FINISHED)
            return _noting_old_code(earlier, plan)
        # A record never loses a world that it had.
        worlds = [w for w in WORLDS if w in plan.worlds or (earlier and w in earlier["worlds"])]
        groups = [[world] for world in worlds] if plan.needs.per_world else [worlds]
        if plan.config.memory_gb is None:
            budget = min(processes.all_gather(plan.compute.within_free_memory().memory))
            plan = replace(plan, compute=replace(plan.compute, memory=budget))
        announce(plan)
        with CostMeter(plan.compute.device) as cost, repeatable(plan.compute.device):
            outcomes = [
                Experiment(plan, group, registry, processes).run(reuse=not force)
                for group in groups
            ]

        def finish() -> dict[str, Any]:
            record = make_record(plan, outcomes, cost)
            if earlier and "tuning" in earlier:
                record["tuning"] = earlier["tuning"]
            folder.finish(record, outcomes)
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
        "recipe": plan.recipe.kind,
        "seed": plan.seed,
        "status": "would run" if force else _status(plan),
        "steps": plan.schedule.total,
        "run_dir": str(plan.folder.resolve()),
        "settings": dict(flatten(plan.portable_config)),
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
            "The code of %s has changed since this model was trained. --force trains it again.",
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


def explained(error: Exception, plan: RunPlan) -> Exception:
    """Name the plugin at fault, and let go of the failed run's tensors."""
    if shortage := as_resource_error(error):
        return shortage
    if plan.config.compile and type(error).__module__.startswith(("torch._dynamo", "torch._ind")):
        reason = str(error).strip().partition("\n")[0]
        return ResourceError(f"torch.compile failed: {reason} Set compile=false.")
    if isinstance(error, PluginError) and "plugin" not in str(error):
        about = f"Method {plan.method.spec.name!r} of {plan.method.origin} breaks the interface."
        return PluginError(f"{about} {error}")
    if isinstance(error, BenchError):
        return type(error)(*error.args)
    log.error("%s failed on an unexpected error:", plan.label, exc_info=error)
    return RuntimeError(f"{type(error).__name__}: {error}")

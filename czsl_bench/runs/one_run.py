"""Does what is left of one run, and nothing that is done already."""

import gc
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from czsl_bench.config import WORLDS, flatten
from czsl_bench.errors import BenchError, PluginError, ResourceError, as_resource_error
from czsl_bench.records import Record
from czsl_bench.runs.announce import announce
from czsl_bench.runs.cost import CostMeter
from czsl_bench.runs.experiment import build, fit, score_test, select
from czsl_bench.runs.feasibility import feasibility_file
from czsl_bench.runs.plan import RunPlan
from czsl_bench.runs.record import Outcome, begin, finish
from czsl_bench.runs.trackers import tracking
from czsl_bench.runs.weights import Trained, Weights
from czsl_bench.runtime.distributed import Processes
from czsl_bench.runtime.files import portable_name
from czsl_bench.runtime.memory import keeping_freed_memory
from czsl_bench.runtime.seeds import repeatable

log = logging.getLogger("czsl_bench")


def attempt(plan: RunPlan, processes: Processes) -> Record | Exception:
    """Return the run's record, or why it failed."""
    explain = partial(explained, plan=plan)
    result = processes.attempt(lambda: _finished_earlier(plan, processes), explain)
    if result is None:
        result = processes.attempt(lambda: _run(plan, processes), explain)
        gc.collect()
    if isinstance(result, Exception) and processes.is_main:
        plan.folder.note_failure(result)
    return result


def _finished_earlier(plan: RunPlan, processes: Processes) -> Record | None:
    """A finished run needs no lock, so its results folder may be read-only."""
    if record := processes.run_on_main(lambda: finished_record(plan)):
        log.info("Finished earlier; --force runs it again.")
    return record


def _run(plan: RunPlan, processes: Processes) -> Record:
    with _locked(plan, processes):
        if record := processes.run_on_main(lambda: finished_record(plan)):
            return record  # the command that held the lock has finished it
        earlier = processes.run_on_main(lambda: _earlier_record(plan))
        # A record never loses a world that it had.
        worlds = [w for w in WORLDS if w in plan.worlds or (earlier and w in earlier.worlds)]
        plan = _within_free_memory(plan, processes)
        announce(plan)
        processes.run_on_main(lambda: begin(plan))
        device = plan.compute.device
        with CostMeter(device) as cost, repeatable(device), keeping_freed_memory():
            outcomes = [_run_model(plan, own, processes) for own in plan.model_worlds(worlds)]
        return processes.run_on_main(lambda: finish(plan, outcomes, cost, earlier))


def _run_model(plan: RunPlan, worlds: Sequence[str], processes: Processes) -> Outcome:
    model = build(plan, worlds, processes)
    with tracking(plan, model) as trackers:
        test = model.inputs(plan.dataset.test)  # before training can change the tower
        trained = fit(plan, model, trackers.log_epochs)
        chosen = select(model, worlds)
        results = score_test(chosen, test)
        trackers.log_results(trained.history, results)
    return Outcome(model, trained, chosen.audit, results)


@contextmanager
def _locked(plan: RunPlan, processes: Processes) -> Iterator[None]:
    """Lock the run's folder. If another command holds the lock, wait for it."""
    folder, lock = plan.folder, plan.folder.lock()
    try:
        if not processes.run_on_main(lambda: folder.acquire(lock, 0)):
            log.info("Another command is running %s; waiting for it.", plan.label)
            while not processes.run_on_main(lambda: folder.acquire(lock, 10)):
                pass  # short waits keep the other processes within their timeout
        yield
    finally:
        lock.release()


def _within_free_memory(plan: RunPlan, processes: Processes) -> RunPlan:
    if plan.config.memory_gb is not None:
        return plan
    budget = min(processes.all_gather(plan.compute.within_free_memory().memory))
    return replace(plan, compute=replace(plan.compute, memory=budget))


def finished_record(plan: RunPlan) -> Record | None:
    """Return the run's record, if nothing is left to do."""
    record = _earlier_record(plan)
    if not record or plan.folder.state() != "finished" or set(plan.worlds) - set(record.worlds):
        return None
    if plan.dataset.flaws.leaked > (record.flaws.leaked if record.flaws else 0):
        return None  # an earlier release found fewer leaks, so the model is scored and marked anew
    return None if "open" in plan.worlds and _needs_rescoring(record, plan) else record


def _needs_rescoring(record: Record, plan: RunPlan) -> bool:
    """Say whether the open world was scored by an earlier rule, or with another file's mask."""
    # The config hash holds only the word "glove", since the closed world runs without the file.
    file = feasibility_file(plan.config.eval.feasibility, plan.dataset)
    recorded = record.feasibility and record.feasibility.name
    return record.has_stale_open_world or bool(file and recorded != portable_name(str(file)))


def _earlier_record(plan: RunPlan) -> Record | None:
    try:
        return plan.folder.record()
    except BenchError as error:
        if plan.folder.is_forced:
            return None
        raise type(error)(f"{error} --force replaces it.") from error


def preview(plan: RunPlan, force: bool) -> dict[str, Any]:
    """Say what running the plan would do."""
    return {
        "method": plan.method.spec.name,
        "dataset": plan.dataset.name,
        "backbone": plan.identity.backbone,
        "recipe": plan.recipe.kind,
        "seed": plan.seed,
        "status": "would run" if force else _status(plan),
        "steps": plan.schedule.total,
        "run_dir": str(plan.folder.path.resolve()),
        "settings": dict(flatten(plan.identity.config)),
    }


def _status(plan: RunPlan) -> str:
    try:
        if finished_record(plan):
            return "finished"
        worlds = plan.worlds if plan.needs.per_world else [None]
        found = [Weights(plan, world).find() for world in worlds]
    except BenchError as error:
        log.warning("%s", error)
        return "would fail"
    if plan.folder.state() == "forced" or not any(found):
        return "would run"
    return "would score" if all(isinstance(each, Trained) for each in found) else "would resume"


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

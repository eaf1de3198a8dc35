"""Says where a run is about to compute, and warns if that is unlikely to be what was meant."""

import logging

import torch

from czsl_bench.loading.images import default_workers
from czsl_bench.runs.plan import RunPlan
from czsl_bench.runtime.hardware import unusable_gpu
from czsl_bench.runtime.memory import GB

log = logging.getLogger("czsl_bench")


def announce(plan: RunPlan) -> None:
    config, compute = plan.config, plan.compute
    workers = default_workers(compute.device) if config.workers is None else config.workers
    log.info(
        "Device: %s (%s). Precision: %s. Loader workers: %d. Memory budget: %.3g GB.",
        compute.device,
        compute.describe()["name"],
        compute.precision,
        workers,
        compute.memory / GB,
    )
    if compute.device.type != "cpu":
        return
    if config.device == "auto" and (gpu := unusable_gpu()):
        built_for = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU alone"
        log.warning(
            "This machine has a GPU (%s) that torch %s, built for %s, can't use. Install a build "
            "that suits its driver (see pytorch.org), or set device=cpu.",
            gpu,
            torch.__version__,
            built_for,
        )
    if plan.recipe.kind == "paper" and plan.schedule.total:
        log.warning(
            "The paper's recipe for %s is about to take %s steps on a CPU, and was made for a GPU. "
            "--estimate says how long that takes. For a short trial, add train.max_steps=10.",
            plan.recipe.name,
            f"{plan.schedule.total:,}",
        )

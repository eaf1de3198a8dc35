"""Adds up a run's time, disk and memory from the rates of its stages."""

import gc
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from czsl_bench.reporting.papers.match import Published, published_metrics
from czsl_bench.runs.cost import CostMeter
from czsl_bench.runs.estimate.caching import CacheForecast, PlannedCache
from czsl_bench.runs.estimate.timing import Rates, measure
from czsl_bench.runs.experiment import new_model
from czsl_bench.runs.one_run import finished_record, preview
from czsl_bench.runs.plan import RunPlan
from czsl_bench.runs.shared_pass import with_shared_depths
from czsl_bench.runtime.memory import keeping_freed_memory
from czsl_bench.runtime.seeds import repeatable
from czsl_bench.training.checkpoints import trained_state
from czsl_bench.training.fitting import fits

log = logging.getLogger("czsl_bench")

_STATE_COPIES = 5  # a run keeps its checkpoint, and a last state of four times that size


def estimate_runs(plans: Sequence[RunPlan], force: bool) -> list[dict[str, Any]]:
    """Return each plan's preview, with its cost and the published figures."""
    estimator = Estimator()
    return [estimator.estimate(plan, force) for plan in with_shared_depths(plans)]


@dataclass
class Estimator:
    """Estimates the runs of one command in turn. What one run caches, the next finds there."""

    planned: PlannedCache = field(default_factory=PlannedCache)
    rates: dict[str, Rates] = field(default_factory=dict)  # the seeds of an experiment share them

    def estimate(self, plan: RunPlan, force: bool) -> dict[str, Any]:
        seconds, disk, memory = 0.0, 0, 0
        record = None if force else finished_record(plan)
        if record:
            published = _published(plan, record.image_size, bool(record.backbone_tuned))
        else:
            log.info("Timing %s", plan.label)
            device = plan.compute.device
            with CostMeter(device) as meter, repeatable(device), keeping_freed_memory():
                for worlds in plan.model_worlds(plan.worlds):
                    own_seconds, own_disk, published = self._model(plan, worlds)
                    seconds, disk = seconds + own_seconds, disk + own_disk
                    gc.collect()
            memory = meter.peak_bytes
        return preview(plan, force) | {
            "seconds": round(seconds, 1),
            "disk_bytes": disk,
            "memory_bytes": memory,
            "published": published,
        }

    def _model(self, plan: RunPlan, worlds: Sequence[str]) -> tuple[float, int, Published]:
        start = time.monotonic()
        model = new_model(plan, worlds)
        model.require_runnable(worlds)
        key = f"{plan.method.spec.name} {plan.identity.config_hash} {worlds}"
        features = CacheForecast(model, self.planned)
        if key not in self.rates:
            trainee = new_model(plan.base, [model.training_world]) if plan.base else model
            self.rates[key] = measure(model, trainee, worlds, Rates(build=time.monotonic() - start))
        rates, dataset, schedule = self.rates[key], model.dataset, plan.schedule

        validations = -(-schedule.epochs // plan.config.train.validate_every) if model.trains else 0
        seconds = rates.build + rates.final_audit
        seconds += validations * (rates.audit + len(dataset.val) * rates.validation)
        seconds += len(dataset.val) * rates.selection + len(dataset.test) * rates.test
        passes = features.plain(dataset.val, reads=(validations + 1) * len(dataset.val))
        passes += features.plain(dataset.test, reads=len(dataset.test))
        if fits(model):
            passes += features.plain(dataset.train, reads=len(dataset.train))
        if model.trains:
            seconds += schedule.total * rates.step
            reads = rates.images_per_epoch * schedule.total // schedule.per_epoch
            if plan.config.train.augment:
                seconds += features.augmented(schedule.epochs, reads) * rates.augmented_tower
            else:
                passes += features.plain(dataset.train, reads)
        weights = sum(tensor.nbytes for tensor in trained_state(model.method).values())
        disk = features.disk_bytes + _STATE_COPIES * weights
        published = _published(plan, model.backbone.image.preprocessing.size, model.tunes_backbone)
        return seconds + passes * rates.tower, disk, published


def _published(plan: RunPlan, image_size: int, tuned: bool) -> Published:
    """Return the figures of the plan's own task, as the run's table will show them."""
    config = plan.config
    if not plan.standard_split or config.backbone.random_weights or config.eval.order == "labels":
        return None
    names = plan.method.spec.name, plan.dataset.name, plan.identity.backbone
    return published_metrics(*names, image_size=image_size, topk=config.eval.topk, tuned=tuned)

"""Lets the first run that passes an image through the tower cache it for the whole grid."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from czsl_bench.backbones.image import Depth
from czsl_bench.runs.experiment import new_model
from czsl_bench.runs.one_run import finished_record
from czsl_bench.runs.plan import RunPlan
from czsl_bench.training.fitting import fits


def with_shared_depths(plans: Sequence[RunPlan]) -> list[RunPlan]:
    """Tell each plan the depths at which the unfinished runs on its tower read which images."""
    experiments: dict[str, dict[str, RunPlan]] = defaultdict(dict)
    for plan in plans:
        with suppress(Exception):  # here and below, the run itself reports what is wrong with it
            if plan.config.cache and not finished_record(plan):
                experiments[_tower(plan)][plan.identity.config_hash + plan.method.spec.name] = plan

    shared: dict[str, dict[Depth, set[str]]] = defaultdict(lambda: defaultdict(set))
    for tower, own in experiments.items():
        if len({(plan.method_class, repr(plan.config.method)) for plan in own.values()}) == 1:
            continue
        for plan in own.values():
            with suppress(Exception):
                depth, images = _reads(plan)
                shared[tower][depth] |= images
    return [replace(plan, shared_depths=dict(shared[_tower(plan)])) for plan in plans]


def _tower(plan: RunPlan) -> str:
    compute = plan.compute
    return repr((plan.config.backbone, compute.device, compute.precision, plan.needs.views))


def _reads(plan: RunPlan) -> tuple[Depth, set[str]]:
    """Return a method's depth, which it chooses as it is built, and the images that it caches."""
    model = new_model(plan, ["closed"])
    splits = [model.dataset.val, model.dataset.test]
    if fits(model) or (model.trains and not plan.config.train.augment):
        splits.append(model.dataset.train)
    return model.method.frozen_depth, {name for split in splits for name in split.content_hashes}

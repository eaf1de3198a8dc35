"""Lets the first run that passes an image through the tower cache it for the whole grid."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import torch

from czsl_bench.backbones.image import Depth
from czsl_bench.loading.inputs import SharedDepths
from czsl_bench.loading.trunk import Trunk
from czsl_bench.records import RELEASED
from czsl_bench.runs.experiment import new_model
from czsl_bench.runs.one_run import finished_record
from czsl_bench.runs.plan import RunPlan
from czsl_bench.training.fitting import fits
from czsl_bench.training.model import Model


class _Reads(NamedTuple):
    depth: Depth  # which a method chooses as it is built
    images: set[str]  # that it caches
    blank: bytes  # what its tower makes of a blank image, if that was tried


def with_shared_depths(plans: Sequence[RunPlan]) -> list[RunPlan]:
    """Tell each plan the depths at which the unfinished runs on its tower read which images."""
    by_tower: dict[str, dict[str, RunPlan]] = defaultdict(dict)
    for plan in plans:
        with suppress(Exception):  # here and below, the run itself reports what is wrong with it
            if plan.config.cache and not finished_record(plan):
                by_tower[_tower(plan)][_experiment(plan)] = plan
    shared = dict(each for own in by_tower.values() for each in _shared(own))
    return [replace(plan, shared_depths=shared.get(_experiment(plan))) for plan in plans]


def _tower(plan: RunPlan) -> str:
    compute = plan.compute
    return repr((plan.config.backbone, compute.device, compute.precision, plan.needs.views))


def _experiment(plan: RunPlan) -> str:
    return f"{plan.method.spec.name} {plan.identity.config_hash}"


def _shared(plans: Mapping[str, RunPlan]) -> Iterator[tuple[str, SharedDepths]]:
    """Yield each experiment on one backbone, with what those read whose towers compute alike.

    A plugin may change the blocks above its depth in a way that the cache's key does not show, as
    with a forward hook. Its tower must then not make features for others.
    """
    if len({(plan.method_class, repr(plan.config.method)) for plan in plans.values()}) == 1:
        return
    has_plugin = any(plan.code.hash != RELEASED for plan in plans.values())
    alike: dict[bytes, dict[Depth, set[str]]] = defaultdict(lambda: defaultdict(set))
    for experiment, plan in plans.items():
        with suppress(Exception):
            reads = _reads(new_model(plan, ["closed"]), try_tower=has_plugin)
            alike[reads.blank][reads.depth] |= reads.images
            yield experiment, alike[reads.blank]


def _reads(model: Model, *, try_tower: bool) -> _Reads:
    splits = [model.dataset.val, model.dataset.test]
    if fits(model) or (model.trains and not model.config.train.augment):
        splits.append(model.dataset.train)
    images = {name for split in splits for name in split.content_hashes}
    return _Reads(model.method.frozen_depth, images, _of_blank_image(model) if try_tower else b"")


def _of_blank_image(model: Model) -> bytes:
    size = model.backbone.image.preprocessing.size
    pixels = torch.zeros(1, 3, size, size, device=model.method.device)
    return Trunk(model.backbone)(pixels, ["pooled"])["pooled"].cpu().numpy().tobytes()

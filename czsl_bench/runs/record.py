"""Assembles a finished run's result record."""

import platform
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import torch

from czsl_bench.config import flatten
from czsl_bench.data.layout import Dataset
from czsl_bench.evaluation import Evaluation
from czsl_bench.records import FORMAT, PROTOCOL, RunRecord
from czsl_bench.runs.cost import CostMeter
from czsl_bench.runs.experiment import Outcome, WorldResult
from czsl_bench.runs.init_from import SourceRun
from czsl_bench.runs.plan import RunPlan

_LIBRARIES = ("czsl-bench", "torch", "open_clip_torch", "torch_geometric", "timm")


def make_record(plan: RunPlan, outcomes: Sequence[Outcome], cost: CostMeter) -> dict[str, Any]:
    config, first, settings = plan.config, outcomes[0], dict(flatten(plan.portable_config))
    results = {r.setting.world: (r, outcome) for outcome in outcomes for r in outcome.results}
    selecting_world = "own" if plan.needs.per_world else "closed"
    audit = next((each.audit for each in outcomes if each.audit["finding"]), first.audit)
    feasibility = None
    if "open" in results:
        result, outcome = results["open"]
        feasibility = {**outcome.feasibility_source, "thresholds": result.setting.thresholds}
        feasibility["masked_images"] = result.test.masked_images
    side_information = {item for outcome in outcomes for item in outcome.side_information}
    knows_unseen_pairs = plan.needs.unseen_pairs
    if config.train.init_from:
        source = SourceRun.open(config.train.init_from)
        side_information |= set(
            source.side_information(plan.dataset.split_hash, config.train.fraction)
        )
        knows_unseen_pairs |= source.record.unseen_pairs_in_training
    fields = {
        "format": FORMAT,
        "protocol": PROTOCOL,
        "method": plan.method.spec.name,
        "method_version": plan.method_version,
        "dataset": plan.dataset.name,
        "backbone": settings["backbone.name"],
        "backbone_hash": first.backbone_hash,
        "seed": plan.seed,
        "image_size": first.image_size,
        "train_images": len(first.dataset.train),
        "trained_parameters": max(outcome.trained_parameters for outcome in outcomes),
        "processes": max(outcome.history.processes for outcome in outcomes),
        "resumed_from_step": max(outcome.history.resumed_from_step for outcome in outcomes),
        "worlds": {world: result.test.metrics for world, (result, _) in results.items()},
        "validation": {world: result.val.metrics for world, (result, _) in results.items()},
        "selection": {
            "rule": f"best standard AUC on validation, {selecting_world} world",
            **{world: _choices(*each) for world, each in results.items()},
        },
        "topk": config.eval.topk,
        "feasibility": feasibility,
        "candidates": {world: count_candidates(plan.dataset, world) for world in results},
        "transductive": audit["finding"] is not None,
        "audit": audit,
        "external": False,
        "prompt": first.prompt,
        "pretrained": first.pretrained,
        "backbone_tuned": any(outcome.backbone_tuned for outcome in outcomes),
        "unseen_pairs_in_training": knows_unseen_pairs,
        "side_information": sorted(side_information),
        "augmentation": config.train.augmentation
        if config.train.augment and first.trained_parameters
        else None,
        "precision": plan.compute.precision,
        "recipe": {
            "name": plan.recipe.name,
            "kind": plan.recipe.kind,
            "changes": {key: settings.get(key) for key in plan.recipe.changes},
        },
        "standard_split": plan.standard_split,
        "split_hash": plan.dataset.split_hash,
        "content_hash": plan.dataset.content_hash,
        "images_hash": plan.dataset.images_hash,
        "flaws": plan.dataset.flaws._asdict(),
        "config_hash": plan.config_hash,
        "training_hash": plan.training_hash,
        "code_hash": _code_hash(plan, outcomes),
        "config": plan.portable_config,
        "versions": {
            "python": platform.python_version(),
            **{library: version(library) for library in _LIBRARIES},
            **{entry.package: entry.version for entry in plan.plugins if entry.package},
        },
        "cost": {
            "wall_seconds": round(cost.seconds + sum(o.earlier_seconds for o in outcomes), 1),
            "peak_memory_bytes": cost.peak_bytes,
            "memory_budget_bytes": plan.compute.memory,
            "hardware": plan.compute.describe(),
        },
        "curves": {world: curve_fields(result.test) for world, (result, _) in results.items()},
    }
    return RunRecord.model_validate(fields).as_dict()


def count_candidates(dataset: Dataset, world: str) -> int:
    """Return how many pairs compete on the test split, before any feasibility mask."""
    if world == "open":
        return len(dataset.attrs) * len(dataset.objs)
    return len(torch.cat([dataset.train.pairs, dataset.test.pairs]).unique(dim=0))


def _code_hash(plan: RunPlan, outcomes: Sequence[Outcome]) -> str:
    """A model that older code trained keeps that code's hash."""
    hashes = (outcome.history.code_hash for outcome in outcomes)
    return (
        next((each for each in hashes if each not in (None, plan.code_hash)), None)
        or plan.code_hash
    )


def _choices(result: WorldResult, outcome: Outcome) -> dict[str, Any]:
    return {
        "epoch": outcome.history.epoch,
        "inference": {name: float(value) for name, value in result.setting.inference.items()},
        "bias": dict(result.val.bias),
    }


def curve_fields(test: Evaluation) -> dict[str, list[float]]:
    seen, unseen = ([round(float(x), 4) for x in side] for side in test.curves["standard"])
    return {"seen": seen, "unseen": unseen}

"""Writes a finished run's record, and the files that go with it."""

import platform
import zipfile
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from czsl_bench.config import flatten
from czsl_bench.data.layout import Dataset
from czsl_bench.errors import DataError
from czsl_bench.evaluation import Evaluation
from czsl_bench.records import FORMAT, LIBRARIES, PROTOCOL, Audit, Record, RunRecord
from czsl_bench.runs.cost import CostMeter
from czsl_bench.runs.experiment import WorldResult
from czsl_bench.runs.first_scoring import first_scoring
from czsl_bench.runs.groups import group_fields
from czsl_bench.runs.identity import named_files
from czsl_bench.runs.labels import UsedImages, save_labels
from czsl_bench.runs.plan import RunPlan
from czsl_bench.runs.weights import Trained, Weights
from czsl_bench.runtime.files import atomic_path, writing_to
from czsl_bench.training.checkpoints import save_checkpoint
from czsl_bench.training.model import Model

_CRITERIA = {"auc": "best standard AUC", "h": "best standard H", "loss": "lowest cross-entropy"}


class Outcome:
    """All that the record needs of a model, once the model itself is gone."""

    def __init__(
        self, model: Model, trained: Trained, audit: Audit, results: list[WorldResult]
    ) -> None:
        self.world = model.own_world  # None unless the method trains once per world
        self.results, self.audit = results, audit
        self.initial_state = model.initial_state
        self.history, self.earlier_seconds = trained.history, trained.earlier_seconds
        self.dataset = model.dataset  # with the training images that the model had
        self.feasibility = model.feasibility
        self.feasibility_source = model.feasibility_source or {}
        parameters = sum(param.numel() for param in model.trained.values())
        self.trained_parameters = parameters if model.trains else 0
        self.image_size = model.backbone.image.preprocessing.size
        self.pretrained = model.backbone.pretrained
        self.backbone_hash = model.backbone.weights_hash
        self.backbone_tuned = model.tunes_backbone
        self.side_information = model.method.side_information
        self.prompt = None if model.trains else model.method.zero_shot_prompt


def begin(plan: RunPlan) -> None:
    """Keep a copy of the run's own code, where its inputs are, and what identifies its model."""
    folder, code = plan.folder, plan.code
    for file in code.files:
        copy = folder.code / file.name
        if file.content is not None and not (code.is_declared_same and copy.exists()):
            with writing_to(copy):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(file.content)
    metadata = plan.dataset.folder / Path(plan.dataset_source).name  # if it chose one split
    sources = {
        "dataset": str((metadata if metadata.is_file() else plan.dataset.folder).resolve()),
        "files": named_files(plan.config),
        "training_hash": plan.identity.training_hash,
        "hash_without_epochs": plan.identity.hash_without_epochs,
        "epochs": plan.config.train.epochs,
        "started": code.read_at,
        "code_hash": code.hash,
        "code_files": {file.name: file.hash for file in code.files},
    }
    folder.write_sources(sources)


def finish(
    plan: RunPlan, outcomes: Sequence[Outcome], cost: CostMeter, earlier: Record | None
) -> Record:
    """Write the run's files, and return its record. `earlier` is the one that it replaces."""
    folder, last = plan.folder, outcomes[-1]  # the open world comes last
    kept = {"tuning"} if folder.is_forced else {"tuning", "profile"}  # later commands added them
    added = earlier.model_dump(include=kept, exclude_none=True) if earlier else {}
    record = RunRecord.model_validate(_record_fields(plan, outcomes, cost) | added)
    first, closed = None, outcomes[0]
    was_trained = folder.is_forced or closed.history.seconds != closed.earlier_seconds
    if "closed" in record.worlds and not was_trained:
        first = first_scoring(plan, record, closed.world)
        record = first.kept_in(record) if first else record
    with folder.finishing(record, [folder.model(outcome.world) for outcome in outcomes]):
        for outcome in outcomes:
            for result in outcome.results:
                path = folder.images(result.setting.world)
                if first and result.setting.world == "closed":
                    first.copy_images(folder)
                else:
                    write_per_image(path, plan.dataset, result.test, result.val.bias["exact"])
            if outcome.history.epochs:
                Weights(plan, outcome.world).keep_epochs(outcome.history)
            if outcome.initial_state is not None:
                save_checkpoint(folder.model(outcome.world).initial, outcome.initial_state, {})
        used = UsedImages.of(last.dataset, plan.source.used_images if plan.source else None)
        save_labels(folder.labels, last.dataset, last.feasibility, used, record.config_hash)
    return record


def write_per_image(path: Path, dataset: Dataset, test: Evaluation, bias: float | None) -> None:
    """Save each test image's result. `bias` is validation's `exact` one, if there is any."""
    arrays: dict[str, Any] = {
        "breakpoints": test.breakpoints,
        "seen": test.seen,
        "labels": dataset.test.labels.numpy(),
        "attrs": dataset.attrs,
        "objs": dataset.objs,
        "image_hashes": np.array(dataset.test.content_hashes, "S16"),  # the first 16 digits
    }
    if bias is not None:
        arrays["predicted"] = test.predictions(bias)
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)


def read_per_image(path: Path) -> dict[str, np.ndarray]:
    """Return what `write_per_image` saved. Earlier releases saved fewer arrays."""
    try:
        with np.load(path) as file:
            return {name: file[name] for name in {*file, "breakpoints", "seen", "labels"}}
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(
            f"{path} is missing or damaged. Restore it, or repeat the run with --force."
        ) from error


def scored_fields(dataset: Dataset, tests: Mapping[str, Evaluation]) -> dict[str, Any]:
    """Return what any record says of its dataset, and of each world's test scores."""
    return {
        "format": FORMAT,
        "protocol": PROTOCOL,
        "dataset": dataset.name,
        "split_hash": dataset.split_hash,
        "content_hash": dataset.content_hash,
        "images_hash": dataset.images_hash,
        "flaws": dataset.flaws._asdict(),
        "worlds": {world: test.metrics for world, test in tests.items()},
        "candidates": {world: _count_candidates(dataset, world) for world in tests},
        "curves": {world: _curve(test) for world, test in tests.items()},
        **group_fields(dataset, tests),
    }


def _record_fields(plan: RunPlan, outcomes: Sequence[Outcome], cost: CostMeter) -> dict[str, Any]:
    config, first, settings = plan.config, outcomes[0], dict(flatten(plan.identity.config))
    results = {r.setting.world: (r, outcome) for outcome in outcomes for r in outcome.results}
    audit = next((each.audit for each in outcomes if each.audit.finding), first.audit)
    feasibility: dict[str, Any] | None = None
    if "open" in results:
        result, outcome = results["open"]
        feasibility = {**outcome.feasibility_source, "thresholds": result.setting.thresholds}
        feasibility["masked_images"] = result.test.masked_images
    side_information = {item for outcome in outcomes for item in outcome.side_information}
    knows_unseen_pairs = plan.needs.unseen_pairs
    if source := plan.source:
        side_information |= set(source.side_information(len(first.dataset.train)))
        knows_unseen_pairs |= source.knows_unseen_pairs
    tests = {world: result.test for world, (result, _) in results.items()}
    return scored_fields(plan.dataset, tests) | {
        "method": plan.method.spec.name,
        "method_version": plan.method_class.version,
        "backbone": settings["backbone.name"],
        "backbone_hash": first.backbone_hash,
        "backbone_config_hash": plan.identity.settings.get("backbone.config"),
        "seed": plan.seed,
        "image_size": first.image_size,
        "train_images": len(first.dataset.train),
        "trained_parameters": max(outcome.trained_parameters for outcome in outcomes),
        "processes": max(outcome.history.processes for outcome in outcomes),
        "resumed_from_step": max(outcome.history.resumed_from_step for outcome in outcomes),
        "validation": {world: result.val.metrics for world, (result, _) in results.items()},
        "selection": {
            "rule": _selection_rule(plan, outcomes),
            **{world: _choices(*each) for world, each in results.items()},
        },
        "topk": config.eval.topk,
        "feasibility": feasibility,
        "transductive": audit.finding is not None,
        "audit": audit,
        "external": False,
        "imported": source.imported if source else None,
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
        "config_hash": plan.identity.config_hash,
        "training_hash": plan.identity.training_hash,
        "code_hash": plan.code.hash,
        "same_code": plan.code.digest if plan.code.is_declared_same else None,
        "package": None if plan.method.is_built_in else plan.method.package,
        "started": plan.code.read_at,
        "config": plan.identity.config,
        "versions": {
            "python": platform.python_version(),
            **{library: version(library) for library in LIBRARIES},
            **{entry.package: entry.version for entry in plan.plugins if entry.package},
        },
        "cost": {
            "wall_seconds": round(cost.seconds + sum(o.earlier_seconds for o in outcomes), 1),
            "peak_memory_bytes": cost.peak_bytes,
            "memory_budget_bytes": plan.compute.memory,
            "hardware": plan.compute.describe(),
        },
    }


def _count_candidates(dataset: Dataset, world: str) -> int:
    """Return how many pairs compete on the test split, before any feasibility mask."""
    if world == "open":
        return len(dataset.attrs) * len(dataset.objs)
    return len(torch.cat([dataset.train.pairs, dataset.test.pairs]).unique(dim=0))


def _selection_rule(plan: RunPlan, outcomes: Sequence[Outcome]) -> str:
    world = "own" if plan.needs.per_world else "closed"
    rule = f"{_CRITERIA[plan.config.train.select]} on validation, {world} world"
    if any(outcome.history.selected_under_mask for outcome in outcomes):
        return f"{rule}, the open one masked by eval.feasibility=backbone"
    return rule


def _choices(result: WorldResult, outcome: Outcome) -> dict[str, Any]:
    return {
        "epoch": outcome.history.epoch,
        "inference": {name: float(value) for name, value in result.setting.inference.items()},
        "bias": dict(result.val.bias),
    }


def _curve(test: Evaluation) -> dict[str, list[float]]:
    seen, unseen = ([round(float(x), 4) for x in side] for side in test.curves["standard"])
    return {"seen": seen, "unseen": unseen}

"""Makes a result record from scores that another code base saved."""

import logging
import re
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from czsl_bench.backbones.loading import load_backbone
from czsl_bench.backbones.towers import Backbone
from czsl_bench.config import BackboneConfig, flatten, require
from czsl_bench.data.check import check_before_training, is_standard_split
from czsl_bench.data.layout import Dataset
from czsl_bench.data.locate import load_dataset
from czsl_bench.errors import ConfigError, did_you_mean
from czsl_bench.evaluation.columns import check_options
from czsl_bench.evaluation.npz import ScoreFile
from czsl_bench.evaluation.saved_scores import evaluate_files
from czsl_bench.records import Record, write_record
from czsl_bench.registry import Registry
from czsl_bench.runs.external_earlier import require_new_scores, with_earlier
from czsl_bench.runs.external_match import dataset_indices, require_match
from czsl_bench.runs.feasibility import load_source
from czsl_bench.runs.folder import run_folder
from czsl_bench.runs.record import scored_fields, write_per_image
from czsl_bench.runtime.files import hash_json, portable_name, user_path, writing_to

log = logging.getLogger("czsl_bench")

_NEVER_PRETRAINED = ("tiny-clip", "tiny-siglip")


def record_scores(
    path: str | Path,
    *,
    name: str,
    dataset: str | Path,
    backbone: str,
    val: str | Path | None = None,
    world: str | None = None,
    topk: int | None = None,
    seed: int = 0,
    out: str | Path = "results",
    image_size: int | None = None,
    backbone_tuned: bool | None = None,
    feasibility: str | None = None,
    data_root: str | Path | None = None,
    allow_flaws: bool = False,
    registry: Registry | None = None,
) -> dict[str, Any]:
    """Score a test file of method `name`, write its record under `out`, and return the record.

    `feasibility` is a source as for `eval.feasibility`, and replaces the file's own array.
    A second call with the other world adds that world to the same record.
    """
    valid_name = bool(re.fullmatch(r"\w[\w.+-]*", name))
    require(valid_name, "name", name, "letters, digits and _.+- only, as in my-method")
    require(0 <= seed < 2**64, "seed", seed, "a whole number from 0 and below 2^64")
    check_options(world or "closed", 1 if topk is None else topk)
    backbone_config = BackboneConfig(backbone, image_size)
    registry = registry or Registry()
    if registry.has("methods", name):
        log.warning(
            "%s is also a registered method. To tell them apart, give another --name.", name
        )
    test_file = ScoreFile(path)
    val_file = None if val is None else ScoreFile(val)
    world = world or ("open" if feasibility else test_file.default_world())

    data, card = load_dataset(dataset, data_root, registry)
    data = check_before_training(data, card, registry, allow_flaws)
    require_match(test_file, data, data.test, world)
    if val_file:
        require_match(val_file, data, data.val, world)
    topk = topk or dict(flatten(card.spec.defaults if card else {})).get("eval.topk", 1)
    image_size = _image_size(backbone_config, registry)

    values, source = None, None
    if world == "open":
        values, source = _feasibility(feasibility, test_file, data, backbone_config, registry)
    # A mask inside the scores would go unrecorded, so it is refused here.
    test, validation = evaluate_files(test_file, val_file, world, topk, values, allow_masked=False)
    test = replace(test, best_pairs=dataset_indices(test.best_pairs, test_file, data))

    config: dict[str, Any] = {
        "external": True,
        "backbone": {"name": portable_name(backbone), "image_size": image_size},
        "eval": {"topk": topk, "threshold": None},
    }
    fields = scored_fields(data, {world: test}) | _unknown_fields()
    fields |= {
        "external": True,
        "method": name,
        "backbone": config["backbone"]["name"],
        "seed": seed,
        "image_size": image_size,
        "topk": topk,
        "pretrained": backbone not in _NEVER_PRETRAINED,
        "backbone_tuned": backbone_tuned,
        "standard_split": is_standard_split(data, card, registry),
        "config_hash": hash_json([config, data.split_hash, data.content_hash]),
        "config": config,
        "validation": {},
        "selection": {"rule": "made by other code"},
        "feasibility": None,
        "versions": {"czsl-bench": version("czsl-bench")},
    }
    if validation:
        fields["validation"][world] = validation.metrics
        fields["selection"][world] = {"epoch": 0, "inference": {}, "bias": validation.bias}
    if source:
        found = {"thresholds": test.thresholds, "masked_images": test.masked_images}
        fields["feasibility"] = source | found
    if test.thresholds and not validation:
        config["eval"]["threshold"] = test.thresholds["exact"]  # tables rank a fixed one apart

    folder = run_folder(
        user_path(out), data.name, fields["backbone"], name, fields["config_hash"], seed
    )
    require_new_scores(test, folder, world)
    with writing_to(folder.path):
        folder.path.mkdir(parents=True, exist_ok=True)
        with folder.lock():
            record = Record.model_validate(with_earlier(fields, folder, world)).as_dict()
            choices = record["selection"].get(world)
            bias = choices["bias"]["exact"] if choices else None
            write_per_image(folder.images(world), data, test, bias)
            write_record(folder.record_file, record)
    if record["backbone_tuned"] is None:
        log.info(
            "Tables rank frozen and tuned backbones apart. "
            "Say which this is with --backbone-tuned or --no-backbone-tuned."
        )
    return record | {"run_dir": str(folder.path.resolve())}


def _image_size(config: BackboneConfig, registry: Registry) -> int:
    """Return the given size, or else the one that a run with this backbone has by default."""
    if not registry.has("backbones", config.name):
        known = [entry.spec.name for entry in registry.entries("backbones")]
        unknown = f"czsl-bench has no backbone {config.name!r}.{did_you_mean(config.name, known)}"
        if config.image_size is None:
            raise ConfigError(f"{unknown} To keep that name, give --image-size too.")
        log.warning("%s No measured run will share its table.", unknown)
    if config.image_size:
        return config.image_size
    log.info("Building %s to read its input size; --image-size spares that.", config.name)
    untrained = load_backbone(BackboneConfig(config.name, random_weights=True), registry=registry)
    return untrained.image.preprocessing.size


def _feasibility(
    source: str | None,
    file: ScoreFile,
    dataset: Dataset,
    backbone: BackboneConfig,
    registry: Registry,
) -> tuple[Tensor | None, dict[str, Any]]:
    """Return the feasibility of the file's columns, and what the record says of it."""
    if source is None:
        values = file.feasibility()
        if values is None:
            return None, {"source": "none", "name": None}
        by_pair = sorted(zip(file.named("pairs"), values.flatten().tolist(), strict=False))
        return values, {"source": "scores", "name": f"feasibility@{hash_json(by_pair)}"}
    reader = load_backbone(backbone, registry=registry) if source == "backbone" else None
    grid, about = load_source(source, dataset, cast(Backbone, reader))  # no other source reads it
    if grid is None:
        return None, about
    pairs = torch.from_numpy(dataset_indices(file.pairs, file, dataset))
    return grid[pairs.unbind(dim=1)], about


def _unknown_fields() -> dict[str, Any]:
    """Return empty values for what scores can't tell about the model and its training."""
    return {
        "audit": None,
        "trained_parameters": 0,
        "unseen_pairs_in_training": False,
        "side_information": [],
        "augmentation": None,
        "code_hash": None,
        "recipe": {"name": "external", "changes": {}},
        "cost": {"wall_seconds": 0.0, "peak_memory_bytes": 0, "hardware": {"name": "unknown"}},
    }

"""Holds new outside scores against those that a results folder has under the same name."""

from contextlib import suppress
from typing import Any

import numpy as np

from czsl_bench.errors import ConfigError, DataError
from czsl_bench.evaluation import Evaluation
from czsl_bench.records import Record
from czsl_bench.runs.folder import RunFolder
from czsl_bench.runs.record import read_per_image

_BY_WORLD = ("worlds", "validation", "selection", "candidates", "curves")


def require_new_scores(test: Evaluation, folder: RunFolder, world: str) -> None:
    """Refuse scores that another seed has already, even if they were shifted or scaled."""
    config_hash = folder.path.name.rpartition("-seed")[0]
    for path in sorted(set(folder.path.parent.glob(f"{config_hash}-seed*")) - {folder.path}):
        with suppress(DataError):
            images = read_per_image(RunFolder(path).images(world))
            if _proportional(test.breakpoints, images["breakpoints"]):
                raise ConfigError(
                    f"These scores are those of {path}, and as another seed they would feign a "
                    "repeated experiment. Give the scores that this seed's own model made."
                )


def _proportional(first: np.ndarray, second: np.ndarray) -> bool:
    """Say whether two runs' breakpoints differ by no more than a factor and rounding."""
    finite = np.isfinite(first)
    if not np.array_equal(np.where(finite, 0, first), np.where(np.isfinite(second), 0, second)):
        return False
    if len(np.unique(first[finite])) < 2:  # too few to tell one model from another
        return False
    one, other = (each[finite] / np.abs(each[finite]).max() for each in (first, second))
    return np.allclose(one, other, rtol=0, atol=1e-4)


def with_earlier(fields: dict[str, Any], folder: RunFolder, world: str) -> dict[str, Any]:
    """Keep what the folder's record already has, and refuse to replace its figures."""
    if not (record := folder.record(Record)):
        return fields
    earlier = record.as_dict()
    if world == "open" and record.has_stale_open_world:
        for key in _BY_WORLD:
            earlier[key].pop("open", None)
    if earlier["worlds"].get(world, fields["worlds"][world]) != fields["worlds"][world]:
        raise ConfigError(
            f"{folder.path} holds other {world}-world figures for {fields['method']}, seed "
            f"{fields['seed']}. Give another --seed or --name, or delete that folder first."
        )
    if {earlier["backbone_tuned"], fields["backbone_tuned"]} == {True, False}:
        raise ConfigError(
            f"{folder.path} says backbone_tuned={earlier['backbone_tuned']} for this method and "
            "seed. Give another --name, or delete that folder first."
        )
    joined = fields | {key: earlier[key] | fields[key] for key in _BY_WORLD}
    if "groups" in fields:
        joined["groups"] = earlier.get("groups", {}) | fields["groups"]
    if world == "closed":
        joined |= {"feasibility": earlier["feasibility"], "config": earlier["config"]}
    if joined["backbone_tuned"] is None:
        joined["backbone_tuned"] = earlier["backbone_tuned"]
    return joined

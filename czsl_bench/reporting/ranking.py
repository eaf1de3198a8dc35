"""Decides which runs are comparable."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum
from functools import cache
from typing import NamedTuple, cast

from czsl_bench.data.builtin import czsl_datasets
from czsl_bench.records import Record, World

ImageHashes = Mapping[tuple[str, str], str]  # from (split_hash, content_hash) to images_hash


class Conditions(NamedTuple):
    """What the datasets of one table share."""

    random_weights: bool
    backbone: str
    image_size: int
    topk: int
    train_fraction: float = 1
    train_shots: int = 0  # 0: no limit
    protocol: int = 1
    weights: str = ""  # the backbone_hash, where the records have several under one name

    def phrases(self) -> tuple[str, str, str]:
        """Describe the backbone, the images and the scoring."""
        backbone, images, scoring = self.backbone, f"{self.image_size} px", f"top-{self.topk}"
        if self.weights:
            backbone += f" (weights {self.weights})"
        if self.random_weights:
            backbone += " (RANDOM WEIGHTS)"
        if amount := self.training_images():
            images += f", {amount}"
        if self.protocol != 1:
            scoring += f", protocol {self.protocol}"
        return backbone, images, scoring

    def training_images(self) -> str:
        """Describe how many images trained, or return nothing if all did."""
        return ", ".join(filter(None, self.amounts()))

    def amounts(self) -> tuple[str, str]:
        """Describe the fraction and the shots. Each is empty where it sets no limit."""
        fraction = f"{100 * self.train_fraction:.10g}% of the training images"
        shots = f"{self.train_shots}-shot"
        return fraction if self.train_fraction < 1 else "", shots if self.train_shots else ""


class Data(NamedTuple):
    name: str
    split_hash: str
    images_hash: str  # the content_hash, where no record gives the images_hash
    copy: str  # how the dataset's card describes these images, if they are not its own


class Ranking(NamedTuple):
    """Runs that agree on this faced the same task. Each `Section` of them is ranked on its own."""

    conditions: Conditions
    data: Data
    world: World
    feasibility: str  # empty in the closed world


class Section(StrEnum):
    """The groups of rows within a ranking, by their headings and in the order of a table."""

    FROZEN = "Frozen backbone"
    TUNED = "Tuned backbone"
    UNKNOWN = "Backbone tuning not recorded"
    TRANSDUCTIVE_FROZEN = "Transductive, frozen backbone"
    TRANSDUCTIVE_TUNED = "Transductive, tuned backbone"
    TRANSDUCTIVE_UNKNOWN = "Transductive"
    LABEL_ORDER = "Label order, not ranked"
    QUOTED = "Quoted, not ranked"
    OTHER_BACKBONES = "Quoted, other backbones, not ranked"


def image_hashes(records: Iterable[Record]) -> ImageHashes:
    """Collect what the records that have an `images_hash` tell about those that lack one."""
    return {(r.split_hash, r.content_hash): r.images_hash for r in records if r.images_hash}


def ambiguous_backbones(records: Iterable[Record]) -> set[str]:
    """Return the names of the backbones that these records ran with different weights."""
    known = {(r.backbone, r.pretrained, r.backbone_hash) for r in records if r.backbone_hash}
    counts = Counter((name, pretrained) for name, pretrained, _ in known)
    return {name for (name, _), count in counts.items() if count > 1}


def ranking_of(
    run: Record, world: str, known: ImageHashes | None = None, ambiguous: Collection[str] = ()
) -> Ranking:
    conditions = Conditions(
        random_weights=not run.pretrained,
        backbone=run.backbone,
        image_size=run.image_size,
        topk=run.topk,
        train_fraction=run.config.train.fraction,
        train_shots=run.config.train.shots or 0,
        protocol=run.protocol,
        weights=(run.backbone_hash or "not recorded") if run.backbone in ambiguous else "",
    )
    images = run.images_hash or (known or {}).get((run.split_hash, run.content_hash))
    copy = _known_copies().get(run.content_hash, "")
    data = Data(run.dataset, run.split_hash, images or run.content_hash, copy)
    feasibility = _feasibility(run) if world == "open" else ""
    return Ranking(conditions, data, cast(World, world), feasibility)


@cache
def _known_copies() -> dict[str, str]:
    cards = (spec.card.get("known_copies", {}) for spec in czsl_datasets())
    return {content_hash: phrase for card in cards for content_hash, phrase in card.items()}


def _feasibility(run: Record) -> str:
    assert run.feasibility, "the schema requires it in the open world"
    text = run.feasibility.source
    if run.feasibility.name:
        text += f" ({run.feasibility.name})"
    if run.config.eval.threshold is not None:
        text += f", threshold fixed at {run.config.eval.threshold}"
    return text

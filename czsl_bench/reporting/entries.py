"""Decides which runs are comparable, and averages the seeds of each experiment."""

import json
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from czsl_bench.config import EXECUTION_KEYS, flatten
from czsl_bench.errors import DataError
from czsl_bench.identity import added_defaults
from czsl_bench.records import METRICS, RecordDict

log = logging.getLogger("czsl_bench")
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

# A table's headings state these, so its rows carry no mark for them.
_IN_HEADINGS = {"backbone.name", "backbone.image_size", "backbone.random_weights"}
_IN_HEADINGS |= {"eval.topk", "eval.feasibility", "eval.threshold", "train.fraction"}


class Setting(NamedTuple):
    """What the datasets of one table share."""

    random_weights: bool
    backbone: str
    image_size: int
    topk: int
    train_fraction: float = 1.0

    def phrases(self) -> tuple[str, str, str]:
        weights = " (RANDOM WEIGHTS)" * self.random_weights
        share = f", {100 * self.train_fraction:.10g}% of the training images"
        size = f"{self.image_size} px{share if self.train_fraction < 1 else ''}"
        return f"{self.backbone}{weights}", size, f"top-{self.topk}"


class Data(NamedTuple):
    name: str
    split_hash: str
    content_hash: str


class Ranking(NamedTuple):
    """Runs are comparable if and only if they agree on this."""

    setting: Setting
    data: Data
    world: str
    feasibility: str  # empty in the closed world


class _Run(NamedTuple):
    ranking: Ranking
    method: str
    config_hash: str
    seed: int


class Score(NamedTuple):
    """A percentage, with its standard error where there are several seeds."""

    mean: float
    error: float | None


@dataclass(frozen=True, eq=False)
class Entry:
    """The seeds of one method and config in one ranking."""

    ranking: Ranking
    method: str
    variant: str  # what tells it from the method's other configs on this dataset
    records: Sequence[RecordDict]  # by seed
    scores: Sequence[Score]  # as METRICS

    @property
    def label(self) -> str:
        return f"{self.method} ({self.variant})" if self.variant else self.method

    @property
    def selection_rule(self) -> str:
        return " / ".join(sorted({record["selection"]["rule"] for record in self.records}))

    @property
    def unseen_pairs(self) -> bool:
        return any(record["unseen_pairs_in_training"] for record in self.records)

    @property
    def standard_split(self) -> bool | None:
        """None where the dataset has no card, or the records don't say."""
        stated = {record.get("standard_split") for record in self.records} - {None}
        return all(stated) if stated else None

    @property
    def unaugmented(self) -> bool:
        return any(r["trained_parameters"] and not r["augmentation"] for r in self.records)

    @cached_property
    def side_information(self) -> str:
        return ", ".join(sorted({item for r in self.records for item in r["side_information"]}))

    @cached_property
    def changes(self) -> str:
        changes = {
            _assignment(key, value)
            for record in self.records
            for key, value in record["recipe"]["changes"].items()
            if key not in EXECUTION_KEYS and key not in _IN_HEADINGS
        }
        return ", ".join(sorted(changes))

    @property
    def trained_parameters(self) -> int:
        return max(record["trained_parameters"] for record in self.records)

    def mean_cost(self, name: str) -> float:
        return math.fsum(record["cost"][name] for record in self.records) / len(self.records)

    @property
    def hardware(self) -> str:
        return ", ".join(sorted({record["cost"]["hardware"]["name"] for record in self.records}))


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Group items, keeping the order in which keys and items first appear."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def make_entries(found: Iterable[tuple[str, RecordDict]], mode: str) -> list[Entry]:
    """Return entries in an order that does not depend on that of the (place, record) pairs."""
    runs = _distinct_runs(found)
    entries = []
    # Configs are named across both worlds, so that a label means the same config in each.
    for keys in group_by(
        sorted(runs), lambda k: (k.ranking.setting, k.ranking.data, k.method)
    ).values():
        variants = _variants({key.config_hash: runs[key]["config"] for key in keys})
        for (ranking, method, config_hash), seeds in group_by(keys, lambda key: key[:3]).items():
            records = [runs[key] for key in seeds]
            results = [record["worlds"][ranking.world][mode] for record in records]
            scores = [average([100 * result[name] for result in results]) for name in METRICS]
            entries.append(Entry(ranking, method, variants[config_hash], records, scores))
    return entries


def warn_of_mixed_code(entries: Iterable[Entry]) -> None:
    mixed = (e for e in entries if len({record["code_hash"] for record in e.records}) > 1)
    for name in sorted({f"{entry.label} on {entry.ranking.data.name}" for entry in mixed}):
        log.warning("The seeds of %s ran on different versions of the method's code.", name)


def _distinct_runs(found: Iterable[tuple[str, RecordDict]]) -> dict[_Run, RecordDict]:
    """Index by world, so a copy that was made before its run gained a world still counts once."""
    runs: dict[_Run, RecordDict] = {}
    sources: dict[_Run, str] = {}
    for source, record in found:
        for world, result in record["worlds"].items():
            ranking = ranking_of(record, world)
            key = _Run(ranking, record["method"], record["config_hash"], record["seed"])
            if key in runs and runs[key]["worlds"][world] != result:
                raise DataError(
                    f"{sources[key]} and {source} give different {world}-world results for one run "
                    f"({record['method']} on {record['dataset']}, config {record['config_hash']}, "
                    f"seed {record['seed']}). Leave one of them out."
                )
            if key not in runs or _precedence(record) > _precedence(runs[key]):
                runs[key], sources[key] = record, source
    return runs


def _precedence(record: RecordDict) -> tuple[int, float, str]:
    """Copies agree on the scores but maybe not on the cost; choose one whatever their order."""
    cost = record["cost"]
    return len(record["worlds"]), cost["wall_seconds"], json.dumps(cost, sort_keys=True)


def ranking_of(record: RecordDict, world: str) -> Ranking:
    setting = Setting(
        random_weights=not record["pretrained"],
        backbone=record["backbone"],
        image_size=record["image_size"],
        topk=record["topk"],
        train_fraction=record["config"].get("train", {}).get("fraction", 1.0),
    )
    return Ranking(
        setting,
        Data(record["dataset"], record["split_hash"], record["content_hash"]),
        world,
        _feasibility(record) if world == "open" else "",
    )


def _feasibility(record: RecordDict) -> str:
    source, name = record["feasibility"]["source"], record["feasibility"]["name"]
    threshold = record["config"]["eval"]["threshold"]
    fixed = "" if threshold is None else f", threshold fixed at {threshold}"
    return f"{source} ({name}){fixed}" if name else f"{source}{fixed}"


def average(values: Sequence[float]) -> Score:
    n = len(values)
    mean = math.fsum(values) / n
    squares = math.fsum((value - mean) ** 2 for value in values)
    return Score(mean, math.sqrt(squares / (n - 1) / n) if n > 1 else None)


def _variants(by_hash: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Name each config by the keys on which they differ, or by its hash if those don't tell."""
    if len(by_hash) == 1:
        return dict.fromkeys(by_hash, "")
    configs = [added_defaults() | dict(flatten(config)) for config in by_hash.values()]
    keys = sorted(set().union(*configs) - EXECUTION_KEYS)
    keys = [key for key in keys if any(c.get(key) != configs[0].get(key) for c in configs)]
    names = [", ".join(_assignment(key, c[key]) for key in keys if key in c) for c in configs]
    uses = Counter(names)
    return {
        digest: name if name and uses[name] == 1 else f"{name}, config {digest}".removeprefix(", ")
        for digest, name in zip(by_hash, names, strict=True)
    }


def _assignment(key: str, value: Any) -> str:
    """Write a setting as it is given on the command line."""
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return f"{key}={text}"

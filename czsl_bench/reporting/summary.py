"""A summary: the seeds of one method and config in one ranking, and what their records say."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from operator import attrgetter
from statistics import fmean, stdev
from typing import Any, NamedTuple

from czsl_bench.added_settings import added_defaults
from czsl_bench.config import EXECUTION_KEYS, flatten
from czsl_bench.records import METRICS, Metrics, Record
from czsl_bench.reporting.groups import group_by, in_all
from czsl_bench.reporting.ranking import Ranking, Section

MASK_KEYS = {"eval.feasibility", "eval.threshold"}  # they matter in the open world only
# A table's headings state these, so its rows carry no mark for them.
_IN_HEADINGS = {"backbone.name", "backbone.image_size", "backbone.random_weights"}
_IN_HEADINGS |= {"eval.topk", "eval.order", "train.fraction", "train.shots", *MASK_KEYS}
_SECTIONS = {  # by (transductive, backbone_tuned)
    (False, False): Section.FROZEN,
    (False, True): Section.TUNED,
    (False, None): Section.UNKNOWN,
    (True, False): Section.TRANSDUCTIVE_FROZEN,
    (True, True): Section.TRANSDUCTIVE_TUNED,
    (True, None): Section.TRANSDUCTIVE_UNKNOWN,
}
_defaults = cache(added_defaults)
_run_id = attrgetter("method", "dataset", "config_hash", "seed")


class Score(NamedTuple):
    """A percentage, with its standard error where there are several seeds."""

    mean: float
    error: float | None


class DatasetFacts(NamedTuple):
    """What the records of a dataset say about it together."""

    standard_split: bool | None  # None if none of them says
    flaws: dict[str, int]  # empty if none of them says

    @property
    def has_flaws(self) -> bool:
        return any(self.flaws.values())


class Display(NamedTuple):
    """How a table file wants a row shown."""

    name: str = ""
    position: int = 0
    cite: str = ""
    latex: str = ""
    checks: tuple[str, ...] = ()  # ✓, ✗ or a dash for each such column
    checked_keys: tuple[str, ...] = ()  # the settings that those columns show
    other_backbone: str = ""  # of a quoted row, if it is not that of the measured rows


@dataclass(eq=False)
class Summary:
    ranking: Ranking
    method: str
    variant: str  # what tells it from the method's other configs on this dataset
    runs: Sequence[Record]  # by seed
    mode: str  # of the metrics
    dataset: DatasetFacts
    num_configs: int  # of this method on this dataset, among all the records
    varied_keys: Sequence[str]  # the settings in which those configs differ
    chosen_from: int = 1  # how many configs it was the best of on validation
    ranked: bool = True
    display: Display = field(default_factory=Display)

    def __post_init__(self) -> None:
        runs, world, mode = self.runs, self.ranking.world, self.mode
        self.seeds = sorted({run.seed for run in runs})

        # How the runs trained
        tuned = {run.backbone_tuned for run in runs} - {None}
        self.backbone_tuned = any(tuned) if tuned else None
        self.unseen_pairs = any(run.unseen_pairs_in_training for run in runs)
        files = (run.imported for run in runs if run.imported)
        self.imported = sorted({f"{each.file}@{each.sha256[:12]}" for each in files})
        trained = (run for run in runs if run.trained_parameters and not run.imported)
        self.unaugmented = any(not run.augmentation for run in trained)
        self.side_information = sorted({item for run in runs for item in run.side_information})
        self.tuning_trials = max((run.tuning.trials for run in runs if run.tuning), default=None)
        self.tuned_keys = {key for run in runs if run.tuning for key in run.tuning.keys}
        self.precisions = {run.precision for run in runs if run.precision}

        # How they were scored
        self.label_order = any(run.config.eval.order == "labels" for run in runs)
        self.transductive = any(run.transductive for run in runs)
        masks = [run.feasibility for run in runs if run.feasibility and world == "open"]
        self.masked = any(mask.source != "none" for mask in masks)
        self.thresholds = _of_mode(mode, [mask.thresholds for mask in masks])
        self.masked_images = _of_mode(mode, [mask.masked_images for mask in masks])
        self.fixed_threshold = runs[0].config.eval.threshold if self.masked else None
        self.audited = all(run.audit for run in runs)
        self.external = any(run.external for run in runs)
        self.candidates = {run.candidates[world] for run in runs if world in run.candidates}
        self.prompt = " / ".join(sorted({run.prompt for run in runs if run.prompt}))
        self.selection_rule = " / ".join(sorted({run.selection.rule for run in runs}))

        # What they cost
        self.trained_parameters = max(run.trained_parameters for run in runs)
        profiles = [run.profile for run in runs if run.profile]
        self.parameters = profiles[0].parameters if profiles else None
        self.gflops = {world: count for each in profiles for world, count in each.gflops.items()}
        self.wall_seconds = fmean(run.cost.wall_seconds for run in runs)
        self.peak_memory_bytes = fmean(run.cost.peak_memory_bytes for run in runs)
        self.hardware = ", ".join(sorted({run.cost.hardware.name for run in runs}))

    @property
    def label(self) -> str:
        usual = f"{self.method} ({self.variant})" if self.variant else self.method
        return self.display.name or usual

    def holds(self, run: Record) -> bool:
        return _run_id(run) in map(_run_id, self.runs)

    @cached_property
    def scores(self) -> list[Score]:
        """The test scores, in the order of METRICS."""
        return self._average(lambda run: getattr(run.worlds[self.ranking.world], self.mode))

    @cached_property
    def validation(self) -> list[Score] | None:
        """The standard validation scores, or None if a record lacks them."""
        world = self.ranking.world
        if any(world not in run.validation for run in self.runs):
            return None
        return self._average(lambda run: run.validation[world].standard)

    @cached_property
    def groups(self) -> dict[str, Score]:
        """The accuracy of each group of test images, where training left primitives out."""
        world = self.ranking.world
        by_seed = [(runs[0].groups or {}).get(world, {}) for runs in self._by_seed]
        return {name: average([100 * each[name] for each in by_seed]) for name in in_all(by_seed)}

    def _average(self, metrics_of: Callable[[Record], Metrics]) -> list[Score]:
        """A seed that ran on several orders of the dataset's records counts once, by its mean."""
        by_seed = [list(map(metrics_of, runs)) for runs in self._by_seed]
        return [
            average([fmean([100 * getattr(each, name) for each in seed]) for seed in by_seed])
            for name in METRICS
        ]

    @cached_property
    def _by_seed(self) -> list[list[Record]]:
        """Of one run's scorings under several masks, the latest counts in the closed world."""
        by_age = sorted(self.runs, key=lambda run: (run.seed, run.started or ""))
        latest = {(run.seed, run.content_hash): run for run in by_age}
        return list(group_by(latest.values(), lambda run: run.seed).values())

    @property
    def order_moved_scores(self) -> bool:
        """Whether one seed scored differently on two orders of the dataset's records."""
        world = self.ranking.world
        repeats = ((first, run) for first, *others in self._by_seed for run in others)
        return any(first.worlds[world] != run.worlds[world] for first, run in repeats)

    @cached_property
    def section(self) -> Section:
        if self.label_order:
            return Section.LABEL_ORDER
        return _SECTIONS[self.transductive, self.backbone_tuned]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Every setting, by dotted key."""
        return dotted_settings(self.runs[0])

    @cached_property
    def overrides(self) -> dict[str, Any]:
        """The settings that differ from the recipe and can move a score, by dotted key."""
        ignored = ignored_keys(self.transductive)
        changes = (change for run in self.runs for change in run.recipe.changes.items())
        return {key: value for key, value in changes if key not in ignored}

    @property
    def changes(self) -> dict[str, Any]:
        """The overrides that no heading of a table states."""
        return {key: value for key, value in self.overrides.items() if key not in _IN_HEADINGS}


def _of_mode(mode: str, values: Sequence[dict[str, float] | None]) -> list[float]:
    return [each[mode] for each in values if each and mode in each]


def best_on_validation(summaries: Sequence[Summary]) -> Summary | None:
    """Return the summary with the best mean validation AUC, the first of equals.

    Return None if there is a choice to make and a summary lacks validation scores.
    """
    if len(summaries) == 1:
        return summaries[0]
    aucs = [summary.validation[-1].mean for summary in summaries if summary.validation]
    return summaries[aucs.index(max(aucs))] if len(aucs) == len(summaries) else None


def average(values: Sequence[float]) -> Score:
    error = stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
    return Score(fmean(values), error)


def ignored_keys(transductive: bool) -> set[str]:
    """Return the keys that move no score. The batch size moves a transductive method's."""
    return EXECUTION_KEYS - {"eval.batch_size"} if transductive else EXECUTION_KEYS


def dotted_settings(run: Record) -> dict[str, Any]:
    """Return every setting of a run, with the default of each key that its record predates."""
    return _defaults() | dict(flatten(run.config.model_dump()))


def assignment(key: str, value: Any) -> str:
    """Write a setting as it is given on the command line."""
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return f"{key}={text}"

"""The variants of a study: their averages, the winner on validation, and their tables."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from czsl_bench.records import METRICS, RecordDict
from czsl_bench.reporting.entries import Entry, Score, average, group_by, make_entries
from czsl_bench.reporting.layout import Block, Cell, Mark, Result, Row, Table, world_title
from czsl_bench.reporting.measured import caption, column_names, figures, marks

_CHOSEN = Mark("¶", "chosen: the best AUC on validation")


@dataclass(frozen=True)
class Trial:
    """The seeds of one variant of one method, on one dataset and in one world."""

    variant: str
    entry: Entry  # with the test scores
    validation: Sequence[Score]  # as METRICS
    chosen: bool = False


def make_trials(runs: Sequence[tuple[str, RecordDict]], worlds: Collection[str]) -> list[Trial]:
    """Average (variant, record) pairs in their order. Of equals on validation, the first wins."""
    trials = []
    by_experiment = group_by(runs, lambda run: (run[0], run[1]["method"], run[1]["config_hash"]))
    for (variant, *_), seeds in by_experiment.items():
        for entry in make_entries(seeds, "standard"):
            if (world := entry.ranking.world) in worlds:
                results = [record["validation"][world]["standard"] for record in entry.records]
                scores = [average([100 * each[name] for each in results]) for name in METRICS]
                trials.append(Trial(variant, entry, scores))
    contests = group_by(trials, _contest).values()
    # Where all score alike, as in a world that ignores what they vary, there is nothing to choose.
    winners = [max(rivals, key=_auc) for rivals in contests if len(set(map(_auc, rivals))) > 1]
    return [replace(trial, chosen=any(trial is w for w in winners)) for trial in trials]


def _auc(trial: Trial) -> float:
    return trial.validation[-1].mean


def _contest(trial: Trial) -> tuple[object, ...]:
    """Variants compete if they face the same task, even with different backbones or masks."""
    setting, data, world, _ = trial.entry.ranking
    return trial.entry.method, setting.topk, data, world


def trial_tables(title: str, trials: Sequence[Trial], axis: str | None) -> list[Table]:
    """Return a table for each dataset. No test figure is bold, since none may pick a variant."""
    tables, names = [], column_names({trial.entry.ranking.data for trial in trials})
    for data, own in group_by(trials, lambda trial: trial.entry.ranking.data).items():
        shared = shared_traits(own)
        by_world = group_by(own, lambda trial: trial.entry.ranking[2:])
        blocks = [
            Block(key[0], world_title(*key), _rows(by_world[key], shared, axis))
            for key in sorted(by_world)
        ]
        heading = f"{title}. Measured on {names[data]}: {', '.join(shared)}"
        about = caption([trial.entry for trial in own], "Standard metrics")
        tables.append(Table("measured", heading, about, "n", ["validation", "test"], blocks))
    return tables


def variant_name(variant: str, axis: str | None) -> str:
    return f"{axis} = {variant}" if axis else variant


def shared_traits(trials: Sequence[Trial]) -> list[str]:
    return [each[0] for each in zip(*map(_traits, trials), strict=True) if len(set(each)) == 1]


def _traits(trial: Trial) -> tuple[str, ...]:
    """Return what a figure must be read with, besides its variant and data."""
    return trial.entry.method, *trial.entry.ranking.setting.phrases()


def _rows(trials: Sequence[Trial], shared: Collection[str], axis: str | None) -> list[Row]:
    validation = _cells([trial.validation for trial in trials])
    test = _cells([trial.entry.scores for trial in trials])
    rows = []
    for trial, on_validation, on_test in zip(trials, validation, test, strict=True):
        variant = variant_name(trial.variant, axis)
        label = ", ".join(
            part for part in (*_traits(trial), variant) if part and part not in shared
        )
        if trial.chosen:
            on_validation[-1] = on_validation[-1]._replace(place=1)
        rows.append(
            Row(
                label or trial.entry.method,
                (*marks(trial.entry), *[_CHOSEN] * trial.chosen),
                str(len(trial.entry.records)),
                [Result(on_validation), Result(on_test, trial.entry)],
            )
        )
    return rows


def _cells(rows: Sequence[Sequence[Score]]) -> list[list[Cell]]:
    columns = [figures(scores, name) for name, *scores in zip(METRICS, *rows, strict=True)]
    return [list(cells) for cells in zip(*columns, strict=True)]

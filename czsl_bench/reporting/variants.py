"""The variants of a study: their averages, the winner on validation, and their tables."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from czsl_bench.records import Record
from czsl_bench.reporting.entries import make_entries
from czsl_bench.reporting.entry import Display, Entry, Score
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.layout import Block, Mark, Result, Row, Table, without_lone_heading
from czsl_bench.reporting.measured import column_names, score_cells
from czsl_bench.reporting.notes import block_title, caption, marks, run_notes

_CHOSEN = Mark("¶", "chosen: the best AUC on validation")


@dataclass(frozen=True)
class VariantResult:
    """The seeds of one variant of one method, on one dataset and in one world."""

    variant: str
    entry: Entry  # with the test scores
    validation: Sequence[Score]  # in the order of METRICS
    chosen: bool = False

    def holds(self, run: Record) -> bool:
        return _run_id(run) in map(_run_id, self.entry.runs)


def _run_id(run: Record) -> tuple[str, str, str, int]:
    return run.method, run.dataset, run.config_hash, run.seed


def variant_results(
    runs: Sequence[tuple[str, Record]], worlds: Collection[str]
) -> list[VariantResult]:
    """Average (variant, record) pairs in their order. Of equals on validation, the first wins."""
    entries_of_run: dict[object, list[Entry]] = {}
    for entry in make_entries(runs, "standard"):
        for run in entry.runs:
            entries_of_run.setdefault(_run_id(run), []).append(entry)
    pairs = [(variant, entry) for variant, run in runs for entry in entries_of_run[_run_id(run)]]
    results = []
    for variant, entry in dict.fromkeys(pairs):
        if entry.ranking.world in worlds:
            assert entry.validation, "a run's own record has validation scores"
            results.append(VariantResult(variant, entry, entry.validation))

    rankable = (result for result in results if not result.entry.label_order)
    winners = []
    for rivals in group_by(rankable, _task).values():
        # Variants all score alike in a world that ignores what they vary. None of them wins.
        if len(set(map(_validation_auc, rivals))) > 1:
            winners.append(max(rivals, key=_validation_auc))
    return [replace(each, chosen=any(each is w for w in winners)) for each in results]


def _validation_auc(result: VariantResult) -> float:
    return result.validation[-1].mean


def _task(result: VariantResult) -> tuple[object, ...]:
    """Variants compete if they face the same task, even with different backbones or masks."""
    entry = result.entry
    setting, data, world, _ = entry.ranking
    return entry.method, setting.topk, setting.protocol, data, world, entry.transductive


def variant_tables(title: str, results: Sequence[VariantResult], axis: str | None) -> list[Table]:
    """Return a table for each dataset. No test figure is bold, since none may pick a variant."""
    tables, names = [], column_names({result.entry.ranking.data for result in results})
    for data, own in group_by(results, lambda result: result.entry.ranking.data).items():
        shared = shared_traits(own)
        own = [_labelled(result, shared, axis) for result in own]
        by_world = group_by(own, lambda r: (r.entry.ranking.world, r.entry.ranking.feasibility))
        blocks = []
        for (world, _), alike in sorted(by_world.items()):
            heading = block_title([each.entry for each in alike], lambda e: e.ranking.data.name)
            blocks.append(Block(world, heading, _rows(alike)))
        entries = [result.entry for result in own]
        table = Table(
            "measured",
            f"{title}. Measured on {names[data]}: {', '.join(shared)}",
            caption(entries, "Standard metrics"),
            "n",
            ["validation", "test"],
            without_lone_heading(blocks),
            notes=run_notes(entries),
        )
        tables.append(table)
    return tables


def variant_name(variant: str, axis: str | None) -> str:
    return f"{axis} = {variant}" if axis else variant


def shared_traits(results: Sequence[VariantResult]) -> list[str]:
    return [each[0] for each in zip(*map(_traits, results), strict=True) if len(set(each)) == 1]


def _traits(result: VariantResult) -> tuple[str, ...]:
    """Return what a figure must be read with, besides its variant and data."""
    return result.entry.method, *result.entry.ranking.setting.phrases()


def _labelled(result: VariantResult, shared: Collection[str], axis: str | None) -> VariantResult:
    """Name the result's entry by what the table's title does not say."""
    parts = (*_traits(result), variant_name(result.variant, axis))
    label = ", ".join(part for part in parts if part and part not in shared)
    entry = replace(result.entry, display=Display(label or result.entry.method))
    return replace(result, entry=entry)


def _rows(results: Sequence[VariantResult]) -> list[Row]:
    validation = score_cells([result.validation for result in results])
    test = score_cells([result.entry.scores for result in results])
    rows = []
    for result, on_validation, on_test in zip(results, validation, test, strict=True):
        entry, own_marks = result.entry, marks(result.entry)
        if result.chosen:
            on_validation[-1] = on_validation[-1]._replace(place=1)
            own_marks += (_CHOSEN,)
        cells = [Result(on_validation), Result(on_test, entry)]
        rows.append(Row(entry.label, own_marks, str(len(entry.seeds)), cells, entry.section))
    return rows

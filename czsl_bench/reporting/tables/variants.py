"""The variants of a study: their averages, the winner on validation, and their tables."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from czsl_bench.records import Record
from czsl_bench.reporting.aggregate import summarise
from czsl_bench.reporting.cells import score_cells
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.summary import Display, Score, Summary
from czsl_bench.reporting.tables.layout import Block, Mark, Result, Row, Table, without_lone_heading
from czsl_bench.reporting.tables.measured import column_names
from czsl_bench.reporting.tables.notes import (
    block_title,
    caption,
    run_notes,
    shared_marks,
    summary_row,
)

_CHOSEN = Mark("¶", "chosen: the best AUC on validation")


@dataclass(frozen=True)
class VariantResult:
    """The seeds of one variant of one method, on one dataset and in one world."""

    variant: str
    summary: Summary  # with the test scores
    validation: Sequence[Score]  # in the order of METRICS
    chosen: bool = False


def variant_results(
    runs: Sequence[tuple[str, Record]], worlds: Collection[str]
) -> list[VariantResult]:
    """Average (variant, record) pairs in their order. Of equals on validation, the first wins."""
    summaries = [each for each in summarise(runs, "standard") if each.ranking.world in worlds]
    pairs = [(variant, each) for variant, run in runs for each in summaries if each.holds(run)]
    results = []
    for variant, summary in dict.fromkeys(pairs):
        assert summary.validation, "a run's own record has validation scores"
        results.append(VariantResult(variant, summary, summary.validation))

    rankable = (result for result in results if not result.summary.label_order)
    winners = []
    for rivals in group_by(rankable, _task).values():
        # Variants all score alike in a world that ignores what they vary. None of them wins.
        if len(set(map(_validation_auc, rivals))) > 1:
            winners.append(max(rivals, key=_validation_auc))
    return [replace(result, chosen=result in winners) for result in results]


def _validation_auc(result: VariantResult) -> float:
    return result.validation[-1].mean


def _task(result: VariantResult) -> tuple[object, ...]:
    """Variants compete if they face the same task, even with different backbones or masks.

    An amount of training data is part of the task, and no choice.
    """
    summary = result.summary
    conditions, data, world, _ = summary.ranking
    scoring = conditions.topk, conditions.protocol, world, summary.transductive
    return summary.method, data, conditions.training_images(), scoring


def variant_tables(title: str, results: Sequence[VariantResult], axis: str | None) -> list[Table]:
    """Return a table for each dataset. No test figure is bold, since none may pick a variant."""
    tables, names = [], column_names(result.summary for result in results)
    for data, own in group_by(results, lambda result: result.summary.ranking.data).items():
        shared = shared_traits(own)
        said = {*shared, *(varied_amounts(own) if axis else ())}  # a sweep's value gives its amount
        own = [_labelled(result, said, axis) for result in own]
        by_world = group_by(own, lambda r: (r.summary.ranking.world, r.summary.ranking.feasibility))
        summaries = [result.summary for result in own]
        common, blocks = shared_marks(summaries), []
        for (world, _), alike in sorted(by_world.items()):
            heading = block_title([each.summary for each in alike], names)
            blocks.append(Block(world, heading, _rows(alike, common)))
        table = Table(
            "measured",
            f"{title}. Measured on {names[data]}: {', '.join(shared)}",
            caption(summaries, "Standard metrics"),
            ["n"],
            ["validation", "test"],
            without_lone_heading(blocks),
            notes=[*common.values(), *run_notes(summaries)],
        )
        tables.append(table)
    return tables


def variant_name(variant: str, axis: str | None) -> str:
    return f"{axis} = {variant}" if axis else variant


def shared_traits(results: Sequence[VariantResult]) -> list[str]:
    columns = zip(*map(_traits, results), strict=True)
    return [each[0] for each in columns if each[0] and len(set(each)) == 1]


def varied_amounts(results: Sequence[VariantResult]) -> set[str]:
    """Return the phrases for the amounts of training data in which a method's variants differ."""
    varied: set[str] = set()
    for own in group_by(results, lambda r: (r.summary.method, r.summary.ranking.data)).values():
        amounts = [result.summary.ranking.conditions.amounts() for result in own]
        for phrases in zip(*amounts, strict=True):
            varied |= set(phrases) if len(set(phrases)) > 1 else set()
    return varied


def _traits(result: VariantResult) -> tuple[str, ...]:
    """Return what a figure must be read with, besides its variant and data."""
    conditions = result.summary.ranking.conditions
    backbone, _, scoring = conditions.phrases()
    size = f"{conditions.image_size} px"
    return result.summary.method, backbone, size, *conditions.amounts(), scoring


def own_traits(result: VariantResult, said: Collection[str]) -> list[str]:
    return [trait for trait in _traits(result) if trait and trait not in said]


def _labelled(result: VariantResult, said: Collection[str], axis: str | None) -> VariantResult:
    """Name the result's summary by what the table's title does not say."""
    parts = [*own_traits(result, said), variant_name(result.variant, axis)]
    label = ", ".join(filter(None, parts))
    summary = replace(result.summary, display=Display(label or result.summary.method))
    return replace(result, summary=summary)


def _rows(results: Sequence[VariantResult], shared: Collection[Mark]) -> list[Row]:
    validation = score_cells([result.validation for result in results])
    test = score_cells([result.summary.scores for result in results])
    rows = []
    for result, on_validation, on_test in zip(results, validation, test, strict=True):
        cells = [Result(on_validation), Result(on_test, result.summary)]
        row = summary_row(result.summary, cells, shared)
        if result.chosen:
            on_validation[-1] = on_validation[-1]._replace(place=1)
            row = row._replace(marks=(*row.marks, _CHOSEN))
        rows.append(row)
    return rows

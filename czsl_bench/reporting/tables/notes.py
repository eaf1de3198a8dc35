"""What a reader must know about measured figures: the rows' marks, and a table's notes."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from czsl_bench.reporting.cells import MISSING
from czsl_bench.reporting.groups import group_by, in_all
from czsl_bench.reporting.ranking import Data
from czsl_bench.reporting.summary import Summary, assignment
from czsl_bench.reporting.tables.layout import Mark, Result, Row, world_title

_FLAWS = {"leaked": "leaked images", "unusable": "unusable images", "skipped": "skipped records"}
_UNAUGMENTED = Mark("°", "trained without augmentation")


def summary_row(summary: Summary, results: Sequence[Result], shared: Collection[Mark]) -> Row:
    own = tuple(mark for mark in marks(summary) if mark not in shared)
    seeds = str(len(summary.seeds))
    return Row(summary.label, own, (seeds,), results, summary.section, summary.display)


def shared_marks(summaries: Sequence[Summary]) -> dict[Mark, str]:
    """Return the marks that every row would carry, each with the note that replaces it."""
    common = in_all(list(marks(summary)) for summary in summaries)
    notes = {mark: f"Every measured row: {mark.meaning}." for mark in common}
    if {summary.unaugmented for summary in summaries if summary.trained_parameters} == {True}:
        notes[_UNAUGMENTED] = "All training ran without augmentation."
    return notes


def marks(summary: Summary) -> Iterator[Mark]:
    if summary.unseen_pairs:
        yield Mark("†", "knows the names of unseen pairs in training")
    if summary.side_information:
        yield Mark("‡", f"side information: {', '.join(summary.side_information)}")
    # `precision=auto` can resolve to any precision, so a note compares those that the runs used.
    if changes := changes_text(summary, without=[*summary.display.checked_keys, "precision"]):
        yield Mark("§", f"recipe changed: {changes}")
    if summary.ranking.data.copy:
        yield Mark("≠", f"ran on {summary.ranking.data.copy}")
    elif summary.dataset.standard_split is False:
        yield Mark("≠", "not the standard split of this dataset")
    if summary.dataset.has_flaws:
        counts = summary.dataset.flaws.items()
        found = ", ".join(f"{_FLAWS[kind]}: {count:,}" for kind, count in counts if count)
        yield Mark("!", f"the dataset has flaws ({found})")
    if summary.unaugmented:
        yield _UNAUGMENTED
    if summary.external:
        yield Mark("◊", "external: other code made the scores")
    if summary.imported:
        yield Mark("◊", f"trained elsewhere: {', '.join(summary.imported)}")
    if summary.order_moved_scores:
        yield Mark("≈", "a seed ran on several orders of the dataset's records; its mean counts")
    if summary.tuning_trials is not None:
        yield Mark("¶", f"chosen on validation by a search of {summary.tuning_trials} trials")
    if summary.chosen_from > 1:
        yield Mark("¶", f"chosen on validation among {summary.chosen_from} settings")


def threshold_text(summary: Summary) -> str:
    """Give the threshold, with the share of unseen test images whose own pair it masks."""
    shares = [100 * share for share in summary.masked_images]
    return f"{_span(summary.thresholds, 2)} ({_span(shares, 1)}%)"


def _span(values: Iterable[float], digits: int) -> str:
    """Write the least and the greatest of the seeds' values, or one if they print alike."""
    ordered = sorted(values)
    ends = dict.fromkeys(f"{value:.{digits}f}" for value in ordered[:1] + ordered[-1:])
    return " to ".join(ends) or MISSING


def changes_text(summary: Summary, without: Sequence[str] = ()) -> str:
    changes = summary.changes
    return ", ".join(assignment(key, changes[key]) for key in sorted(changes) if key not in without)


def caption(summaries: Sequence[Summary], what: str) -> str:
    rules = group_by(summaries, lambda summary: summary.selection_rule)
    usual, *others = sorted(rules, key=lambda rule: (-len(rules[rule]), rule))
    exceptions = "".join(f"; for {_labels(rules[rule])}: {rule}" for rule in others)
    spread = "mean ± standard error of n seeds"
    if all(len(summary.seeds) == 1 for summary in summaries):
        spread = "one seed each"
    return f"{what} in %, {spread}. Selection: {usual}{exceptions}."


def block_title(summaries: Sequence[Summary], names: Mapping[Data, str]) -> str:
    """Name the world that the summaries share, with its number of candidate pairs."""
    title = world_title(summaries[0].ranking.world, summaries[0].ranking.feasibility)
    by_dataset = group_by(summaries, lambda summary: names[summary.ranking.data])
    counts = {}
    for name, own in by_dataset.items():
        if stated := sorted({count for summary in own for count in summary.candidates}):
            counts[name] = " or ".join(f"{count:,}" for count in stated)
    if not counts:
        return title
    if len(by_dataset) == 1:
        return f"{title}, {counts.popitem()[1]} candidate pairs"
    listing = ", ".join(f"{count} in {name}" for name, count in counts.items())
    return f"{title}, candidate pairs: {listing}"


def config_notes(summaries: Sequence[Summary]) -> list[str]:
    """Say how many settings of each method the records hold, and which of them is ranked."""
    counts = []
    for method, own in sorted(group_by(summaries, lambda summary: summary.method).items()):
        for count, alike in group_by(own, lambda summary: summary.num_configs).items():
            datasets = " and ".join(sorted({summary.ranking.data.name for summary in alike}))
            where = f" on {datasets}" if len(alike) < len(own) else ""
            if count > 1:
                keys = sorted({key for summary in alike for key in summary.varied_keys})
                how = f" (they differ in {', '.join(keys)})" if keys else ""
                counts.append(f"{count} settings of {method}{where}{how}")
    if not counts:
        return []
    note = f"The records hold {', '.join(counts)}."
    passed_over = [
        summary for summary in summaries if not summary.ranked and not summary.label_order
    ]
    if passed_over:
        note += " Of a method's rows, only the best on validation is ranked."
    if unknown := sorted({summary.method for summary in passed_over if summary.validation is None}):
        note += f" Validation scores are missing, so no row is ranked for {', '.join(unknown)}."
    return [note]


def run_notes(summaries: Sequence[Summary]) -> list[str]:
    """Say how the runs were made, where a mark on each row would say too little or too much."""
    notes = []
    if any(summary.transductive for summary in summaries):
        notes.append("Transductive: an image's scores depend on other evaluated images.")
    if any(summary.label_order for summary in summaries):
        notes.append("Label order: the images came sorted by label, to measure a leak.")
    for prompt, own in sorted(group_by(summaries, lambda summary: summary.prompt).items()):
        if prompt:
            notes.append(f"Prompt of {_labels(own)}: “{prompt}”.")
    if masked := [summary for summary in summaries if summary.masked]:
        notes.append(_threshold_note(masked))
    precisions = sorted({name for summary in summaries for name in summary.precisions})
    if len(precisions) > 1:
        used_by = {name: [s for s in summaries if name in s.precisions] for name in precisions}
        listing = "; ".join(f"{name} for {_labels(own)}" for name, own in used_by.items())
        notes.append(f"The rows differ in precision: {listing}.")
    if unaudited := [summary for summary in summaries if not summary.audited]:
        which = "all measured rows" if len(unaudited) == len(summaries) else _labels(unaudited)
        notes.append(f"Not audited: {which}.")
    return notes


def _threshold_note(masked: Sequence[Summary]) -> str:
    parts, with_dataset = [], several_datasets(masked)
    for text, own in sorted(group_by(masked, threshold_text).items()):
        names = {f"{s.label} on {s.ranking.data.name}" if with_dataset else s.label for s in own}
        parts.append(text if len(own) == len(masked) else f"{text} for {', '.join(sorted(names))}")
    return f"Threshold (share of unseen test images whose own pair it masks): {'; '.join(parts)}."


def several_datasets(summaries: Sequence[Summary]) -> bool:
    return len({summary.ranking.data for summary in summaries}) > 1


def _labels(summaries: Sequence[Summary]) -> str:
    return ", ".join(sorted({summary.label for summary in summaries}))

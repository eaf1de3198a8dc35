"""The columns that a table file may add: the backbone, parameters and GFLOPs."""

from collections.abc import Sequence

from czsl_bench.records import World
from czsl_bench.reporting.cells import MISSING
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.papers.match import papers_name
from czsl_bench.reporting.ranking import Conditions
from czsl_bench.reporting.summary import Summary
from czsl_bench.reporting.tables.cost import amount_text
from czsl_bench.reporting.tables.layout import Row

HEADINGS = {"backbone": "Backbone", "parameters": "Parameters (trained)", "gflops": "GFLOPs"}


def with_columns(row: Row, columns: Sequence[str], conditions: Conditions, world: World) -> Row:
    """Fill in the columns of a row of one result, with the GFLOPs of `world`."""
    texts = {"backbone": row.display.other_backbone or papers_name(conditions.backbone)}
    (result,) = row.results
    if result and (summary := result.summary) and not summary.external:
        total = MISSING if summary.parameters is None else _count(summary.parameters)
        texts["parameters"] = f"{total} ({_count(summary.trained_parameters)})"
        if world in summary.gflops:
            texts["gflops"] = amount_text(summary.gflops[world])
    return row._replace(details=(*(texts.get(name, MISSING) for name in columns), *row.details))


def column_notes(summaries: Sequence[Summary], columns: Sequence[str]) -> list[str]:
    """`summaries` are those whose counts the table shows."""
    notes, own = [], [summary for summary in summaries if not summary.external]
    if "gflops" in columns:
        worlds = " or ".join(sorted({summary.ranking.world for summary in summaries}))
        notes.append(f"GFLOPs are for one image against the {worlds} world's prepared candidates.")
        lacking = [s for s in own if s.ranking.world not in s.gflops]
    else:
        lacking = [s for s in own if "parameters" in columns and s.parameters is None]
    for world, alike in sorted(group_by(lacking, lambda s: s.ranking.world).items()):
        labels = ", ".join(sorted({summary.label for summary in alike}))
        notes.append(f"Not counted yet, by czsl-bench profile RUN --world {world}: {labels}.")
    return notes


def _count(number: int) -> str:
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.1f}{unit}"
    return str(number)

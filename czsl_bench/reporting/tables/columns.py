"""The columns that a table file may add: the backbone, parameters and GFLOPs."""

from collections.abc import Sequence

from czsl_bench.reporting.cells import MISSING
from czsl_bench.reporting.papers.match import papers_name
from czsl_bench.reporting.ranking import Conditions
from czsl_bench.reporting.summary import Summary
from czsl_bench.reporting.tables.layout import Row

HEADINGS = {"backbone": "Backbone", "parameters": "Parameters (trained)", "gflops": "GFLOPs"}


def with_columns(row: Row, columns: Sequence[str], conditions: Conditions) -> Row:
    """Fill in the columns of a row of one result."""
    texts = {"backbone": row.display.other_backbone or papers_name(conditions.backbone)}
    (result,) = row.results
    if result and (summary := result.summary) and not summary.external:
        total = _count(summary.profile.parameters) if summary.profile else MISSING
        texts["parameters"] = f"{total} ({_count(summary.trained_parameters)})"
        texts["gflops"] = gflops_text(summary.profile.gflops) if summary.profile else MISSING
    return row._replace(details=(*(texts.get(name, MISSING) for name in columns), *row.details))


def column_notes(summaries: Sequence[Summary], columns: Sequence[str]) -> list[str]:
    notes = ["GFLOPs are for one image against prepared candidates."] if "gflops" in columns else []
    lacking = sorted({s.label for s in summaries if not (s.profile or s.external)})
    if lacking and {"parameters", "gflops"}.intersection(columns):
        notes.append(f"Not counted yet, by czsl-bench profile RUN: {', '.join(lacking)}.")
    return notes


def gflops_text(gflops: float) -> str:
    return f"{gflops:.1f}" if gflops >= 1 else f"{gflops:.2g}"


def _count(number: int) -> str:
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.1f}{unit}"
    return str(number)

"""The table of what `profile` measured."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from czsl_bench.reporting.cells import Cell
from czsl_bench.reporting.groups import group_by
from czsl_bench.reporting.tables.layout import Block, Result, Row, Table

_HEADINGS = ("All parameters (M)", "Trained (M)", "GFLOPs", "ms per image")


def cost_table(costs: Sequence[Mapping[str, Any]]) -> Table:
    """Rows that were measured under other conditions stand in a block of their own."""
    blocks = [
        Block(own[0]["world"], conditions, [_row(cost) for cost in own])
        for conditions, own in group_by(costs, _conditions).items()
    ]
    hardware, batch_size = costs[0]["hardware"], costs[0]["batch_size"]
    threads = f" (threads: {hardware['threads']})" if hardware["device"] == "cpu" else ""
    caption = (
        "GFLOPs and time are of one image, from pixels to the scores of candidates that are "
        "prepared already. A multiply-add is two FLOPs, and attention is included. Time is the "
        f"median at batch size {batch_size}, on {hardware['name']}{threads}."
    )
    details = ["Backbone", "Precision"]
    title = "Cost of inference"
    return Table("cost", title, caption, details, [""], blocks, metrics=_HEADINGS, label="tab:cost")


def _conditions(cost: Mapping[str, Any]) -> str:
    return f"{cost['dataset']}, {cost['world']} world, {cost['candidates']:,} prepared pairs"


def _row(cost: Mapping[str, Any]) -> Row:
    millions = (cost[key] / 1e6 for key in ("parameters", "trained_parameters"))
    cells = [
        Cell(amount_text(value)) for value in (*millions, cost["gflops"], cost["ms_per_image"])
    ]
    details = f"{cost['backbone']}, {cost['image_size']} px", cost["precision"]
    return Row(cost["name"], (), details, [Result(cells)])


def amount_text(value: float) -> str:
    """Write one decimal, or two digits of a value below 1."""
    if not 0 < value < 1:
        return f"{value:.1f}" if value else "0"
    return f"{value:.{1 - math.floor(math.log10(value))}f}"

"""Lays a board out as tables."""

from czsl_bench.reporting.board import Board
from czsl_bench.reporting.tables.difference import difference_table
from czsl_bench.reporting.tables.image_groups import group_tables
from czsl_bench.reporting.tables.layout import Table
from czsl_bench.reporting.tables.measured import measured_tables
from czsl_bench.reporting.tables.overview import overview_tables


def tables(board: Board) -> list[Table]:
    if board.spec.published == "only":
        return list(overview_tables(board))
    found = []
    for table in measured_tables(board):
        found.append(table)
        if not table.bare:  # its file holds one tabular
            found += group_tables(table)
        if board.spec.published and (differences := difference_table(table)):
            found.append(differences)
    return found

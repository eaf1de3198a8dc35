"""Lays a board out as tables."""

from czsl_bench.reporting.board import Board
from czsl_bench.reporting.tables.difference import difference_table
from czsl_bench.reporting.tables.layout import Table
from czsl_bench.reporting.tables.measured import measured_tables


def tables(board: Board) -> list[Table]:
    found = []
    for table in measured_tables(board):
        found.append(table)
        if board.spec.differences and (differences := difference_table(table)):
            found.append(differences)
    return found

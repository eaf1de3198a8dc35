"""An exact solver for many small transport problems: the network simplex, compiled by Numba.

A general solver spends most of its time on setting up a problem of this size.

Nodes 0 to m − 1 are a problem's rows, and m to 2m − 1 its columns. A plan is a spanning tree, in
which `flow[node]` passes between a node and `parent[node]`. `below[node]` is the set of nodes in
that node's subtree, as bits. On each edge of the tree, cost = potential[row] − potential[column].

Costs are whole numbers, with their column in the lowest bits. One minimum then finds both.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

_NUDGE = 1e-11  # added to each supply, so that no edge's flow is zero and the pivots can't cycle
_COST_BITS, _COLUMN_MASK = 48, 2**12 - 1  # a cost keeps 36 bits, more than float32's 24
_NO_COST = 2**62
_ROWS_PER_SEARCH = 8

inlined = njit(inline="always")


def compiled(function: Callable[..., Any]) -> Any:
    try:
        return njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # no folder can be written, so each process compiles it
        return njit(function, nogil=True, error_model="numpy")


@compiled
def best_plans(
    gains: np.ndarray, supply: np.ndarray, demand: np.ndarray, plans: np.ndarray
) -> None:
    """Fill `plans` [N, m, m], all zero, to maximise Σ plan⊙gains at row and column sums [N, m]."""
    count, m, _ = gains.shape
    cost, mass = np.empty((m, m), np.int64), np.empty(2 * m)
    for i in range(count):
        _fill_costs(gains[i], cost)
        mass[:m] = supply[i]
        mass[m:] = demand[i]
        mass[m:] *= mass[:m].sum() / mass[m:].sum()
        mass[:m] += _NUDGE
        mass[-1] += m * _NUDGE
        parent, flow = _solve(cost, mass)
        for node in range(2 * m):
            if parent[node] >= 0:
                plans[i, min(node, parent[node]), max(node, parent[node]) - m] = flow[node]


@compiled
def _fill_costs(gains: np.ndarray, cost: np.ndarray) -> None:
    """Centring each column leaves the best plan the same, and brings the greedy one nearer."""
    m = len(gains)
    means, sizes = np.zeros(m), np.zeros(m)
    for row in range(m):
        for column in range(m):
            means[column] += gains[row, column]
            sizes[column] = max(sizes[column], abs(gains[row, column]))
    means /= m
    scale = 2.0 ** (_COST_BITS - 1) / max(sizes.max(), 1e-30)
    for row in range(m):
        for column in range(m):
            whole = int(scale * (means[column] - gains[row, column]))
            cost[row, column] = whole & ~_COLUMN_MASK | column


@inlined
def _cheapest(cost: np.ndarray, row: int, added: np.ndarray) -> int:
    least = _NO_COST
    for column in range(len(cost)):
        least = min(least, cost[row, column] + added[column])
    return least


@compiled
def _greedy_tree(cost: np.ndarray, mass: np.ndarray) -> tuple[np.ndarray, ...]:
    """Send each row's mass to its cheapest open columns. An emptied node hangs below the other."""
    m = len(cost)
    words = (2 * m + 63) // 64
    parent, flow, potential = np.full(2 * m, -1), np.zeros(2 * m), np.zeros(64 * words, np.int64)
    below = np.zeros((2 * m, words), np.int64)
    for node in range(2 * m):
        below[node, node >> 6] = 1 << (node & 63)
    barred, closed = np.zeros(m, np.int64), np.empty(2 * m - 1, np.int64)
    row, left = 0, m
    for step in range(2 * m - 1):
        column = m + (_cheapest(cost, row, barred) & _COLUMN_MASK)
        if row == m - 1 or (left > 1 and mass[column] < mass[row]):
            child, above, left = column, row, left - 1
            barred[column - m] = _NO_COST
        else:
            child, above, row = row, column, row + 1
        parent[child], flow[child], closed[step] = above, mass[child], child
        mass[above] -= mass[child]
        _toggle(below, above, below, child)
    for child in closed[::-1]:
        above = parent[child]
        edge = cost[min(child, above), max(child, above) - m] & ~_COLUMN_MASK
        potential[child] = potential[above] + (edge if child < m else -edge)
    return parent, flow, potential, below


@inlined
def _toggle(sets: np.ndarray, own: int, others: np.ndarray, other: int) -> None:
    """Add to `sets[own]` the nodes of `others[other]` that it lacks, and remove those it has."""
    for word in range(sets.shape[1]):
        sets[own, word] ^= others[other, word]


@inlined
def _has(sets: np.ndarray, own: int, node: int) -> int:
    return (sets[own, node >> 6] >> (node & 63)) & 1


@compiled
def _solve(cost: np.ndarray, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    m = len(cost)
    parent, flow, potential, below = _greedy_tree(cost, mass)
    moved = np.empty((2, below.shape[1]), np.int64)  # the subtree that moves, and a spare set
    of_columns, searched = potential[m : 2 * m], 0
    while True:
        # Find an edge that is cheaper than the tree's path between its ends.
        row, priced = -1, 0
        for tried in range(m):
            searched = searched + 1 if searched + 1 < m else 0
            least = _cheapest(cost, searched, of_columns) - potential[searched]
            row = searched if least < priced else row
            priced = min(priced, least)
            if row >= 0 and tried + 1 >= _ROWS_PER_SEARCH:
                break
        if row < 0:
            return parent, flow
        column, saving = m + (priced & _COLUMN_MASK), priced & ~_COLUMN_MASK

        # Around the cycle that it closes, every second edge loses flow. The first to empty leaves.
        amount, leaving, inner, outer = np.inf, -1, row, column
        for start, end in ((row, column), (column, row)):
            node = start
            while not _has(below, node, end):
                if (node < m) == (start < m) and flow[node] < amount:
                    amount, leaving, inner, outer = flow[node], node, start, end
                node = parent[node]
        top = node
        for word in range(below.shape[1]):
            moved[0, word], moved[1, word] = below[leaving, word], 0
        for start in (inner, outer):
            node, changes = start, start == outer
            while node != top:
                flow[node] += -amount if (node < m) == (start < m) else amount
                if changes:
                    _toggle(below, node, moved, 0)
                changes |= node == leaving
                node = parent[node]

        # The subtree of the leaving edge now hangs from the new one, so a path in it turns round.
        node, above = inner, outer
        while above != leaving:
            for word in range(below.shape[1]):
                former = below[node, word]
                below[node, word], moved[1, word] = moved[0, word] ^ moved[1, word], former
            flow[node], amount = amount, flow[node]
            former_parent = parent[node]
            parent[node] = above
            node, above = former_parent, node
        shift = saving if inner == row else -saving
        for word in range(below.shape[1]):
            bits = moved[0, word]
            for bit in range(64):
                potential[64 * word + bit] += shift if (bits >> bit) & 1 else 0

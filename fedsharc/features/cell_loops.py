"""The survey's loops, compiled."""

import numpy as np

from fedsharc.core.compiled import compiled
from fedsharc.core.limits import MIN_ROWS


@compiled
def count_differences(columns: np.ndarray) -> np.ndarray:
    """[columns, columns]: the rows in which two differ."""
    counts = np.zeros((len(columns), len(columns)), np.int64)
    for first in range(len(columns)):
        for second in range(first):
            differing = 0
            for row in range(columns.shape[1]):
                differing += columns[first, row] != columns[second, row]
            counts[first, second] = counts[second, first] = differing
    return counts


@compiled
def count_sorted(columns: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """[columns, edges], of values [columns, rows] in rising order. Those beyond the edges go to the outer cells."""
    counts = np.zeros(grid.shape, np.int64)
    for column in range(len(grid)):
        values, edges, counted = columns[column], grid[column], 0
        for cell in range(len(edges) - 1):
            is_last, first = cell + 2 == len(edges) or edges[cell + 2] == np.inf, counted
            while counted < len(values) and (
                values[counted] < edges[cell + 1] or (is_last and not np.isnan(values[counted]))
            ):
                counted += 1
            counts[column, cell] = counted - first
        counts[column, -1] = len(values) - counted
    return counts


@compiled
def group_by_mass(rows: np.ndarray, mass: np.ndarray, most_groups: int, target: float) -> np.ndarray:
    """Where each group starts. The `target` for a group's mass rises until the groups are few enough."""
    starts = np.zeros(len(rows) + 1, np.int64)
    while True:
        groups, group_rows, group_mass = 1, 0.0, 0.0
        for cell in range(len(rows)):
            if group_rows >= MIN_ROWS and (group_mass >= target or mass[cell] >= target):
                starts[groups], groups, group_rows, group_mass = cell, groups + 1, 0.0, 0.0
            group_rows, group_mass = group_rows + rows[cell], group_mass + mass[cell]
        groups -= group_rows < MIN_ROWS and groups > 1
        if groups <= most_groups:
            return starts[:groups]
        target *= 1.1

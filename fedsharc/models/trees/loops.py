"""The loops over rows, compiled. They release the interpreter lock, so simulated sites run side by side."""

import numpy as np

from fedsharc.core.compiled import compiled
from fedsharc.features.histograms import MISSING
from fedsharc.models.trees.nodes import LEAF

Splits = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

_BLOCK = 256


@compiled
def _steps(splits: Splits) -> np.ndarray:
    """For each node: its feature, its threshold, where a row goes at or below that, and where a missing value goes.

    A leaf leads to itself, so a row takes each step without a branch, which the CPU could not predict.
    """
    feature, threshold, missing_left, left = splits
    steps = np.empty((len(feature), 4), np.uint32)
    for node in range(len(feature)):
        if feature[node] == LEAF:
            steps[node] = 0, MISSING, node, node
        else:
            steps[node, 0], steps[node, 1] = feature[node], threshold[node]
            steps[node, 2], steps[node, 3] = left[node], left[node] + 1 - missing_left[node]
    return steps


@compiled
def _route(steps: np.ndarray, codes: np.ndarray, nodes: np.ndarray) -> None:
    """Moves each row from its node to its leaf. A block of rows goes down together, so that their steps overlap."""
    for first in range(0, len(codes), _BLOCK):
        block, own, has_moved = codes[first : first + _BLOCK], nodes[first : first + _BLOCK], True
        while has_moved:
            has_moved = False
            for row in range(len(own)):
                node = own[row]
                code = block[row, steps[node, 0]]
                own[row] = steps[node, 3] if code == MISSING else steps[node, 2] + np.uint32(code > steps[node, 1])
                has_moved |= steps[own[row], 2] != own[row]


@compiled
def find_leaves(codes: np.ndarray, root: int, splits: Splits) -> np.ndarray:
    leaves = np.full(len(codes), root, np.uint32)
    _route(_steps(splits), codes, leaves)
    return leaves


@compiled
def add_leaf_values(
    scores: np.ndarray, codes: np.ndarray, roots: np.ndarray, splits: Splits, value: np.ndarray
) -> None:
    """Tree t adds its leaf's first value to column t, modulo the columns, of `scores`."""
    steps, leaves = _steps(splits), np.empty(len(codes), np.uint32)
    for tree in range(len(roots)):
        leaves[:] = roots[tree]
        _route(steps, codes, leaves)
        output = tree % scores.shape[1]
        for row in range(len(codes)):
            scores[row, output] += value[leaves[row], 0]


@compiled
def mean_leaf_values(codes: np.ndarray, roots: np.ndarray, splits: Splits, value: np.ndarray) -> np.ndarray:
    steps, leaves, means = _steps(splits), np.empty(len(codes), np.uint32), np.zeros((len(codes), value.shape[1]))
    for root in roots:
        leaves[:] = root
        _route(steps, codes, leaves)
        for row in range(len(codes)):
            for target in range(value.shape[1]):
                means[row, target] += value[leaves[row], target]
    return means / len(roots)


@compiled
def count_classes(
    codes: np.ndarray,
    labels: np.ndarray,
    real_rows: int,
    copies: np.ndarray,
    roots: np.ndarray,
    splits: Splits,
    asked: np.ndarray,
    columns: np.ndarray,
    starts: np.ndarray,
    classes: int,
) -> np.ndarray:
    """int64 [cells, 1 + classes]: real rows and each class's `copies` [trees, rows], in each asked leaf's columns."""
    slots, counts = np.full(len(splits[0]), -1), np.zeros((starts[-1], 1 + classes), np.int64)
    slots[asked] = np.arange(len(asked))
    steps, leaves = _steps(splits), np.empty(len(codes), np.uint32)
    for tree in range(len(roots)):
        leaves[:] = roots[tree]
        _route(steps, codes, leaves)
        for row in range(len(codes)):
            slot = slots[leaves[row]]
            if copies[tree, row] and slot >= 0:
                for index in range(columns.shape[1]):
                    place = slot * columns.shape[1] + index
                    cell = min(starts[place] + codes[row, columns[slot, index]], starts[place + 1] - 1)
                    counts[cell, 0] += row < real_rows
                    counts[cell, 1 + labels[row]] += copies[tree, row]
    return counts


@compiled
def find_cells(codes: np.ndarray, columns: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """[rows, columns]: where each value lies in a histogram of those columns."""
    cells = np.empty((len(codes), len(columns)), np.uint32)
    for row in range(len(codes)):
        for index in range(len(columns)):
            cells[row, index] = min(starts[index] + codes[row, columns[index]], starts[index + 1] - 1)
    return cells


@compiled
def fill_histograms(
    histograms: np.ndarray,
    codes: np.ndarray,
    statistics: np.ndarray,
    reached: np.ndarray,
    splits: Splits,
    asked: np.ndarray,
    cells: np.ndarray,
) -> None:
    """Adds `statistics` [trees, rows, 3] to the rows' `cells` in `histograms` [asked leaves, cells, 3].

    `reached` [trees, rows] holds a node on each row's way, and is moved on to its leaf for the next level.
    """
    slots = np.full(len(splits[0]), -1)
    slots[asked] = np.arange(len(asked))
    steps, wanted = _steps(splits), np.empty(len(codes) + 1, np.uint32)
    for tree in range(len(reached)):
        leaves = reached[tree]
        _route(steps, codes, leaves)
        found = 0
        for row in range(len(codes)):
            wanted[found] = row
            found += slots[leaves[row]] >= 0
        for row in wanted[:found]:
            slot = np.uint32(slots[leaves[row]])
            count, weight, target = statistics[tree, row, 0], statistics[tree, row, 1], statistics[tree, row, 2]
            for index in range(cells.shape[1]):
                cell = cells[row, index]
                histograms[slot, cell, 0] += count
                histograms[slot, cell, 1] += weight
                histograms[slot, cell, 2] += target


@compiled
def fill_root_histograms(histograms: np.ndarray, statistics: np.ndarray, cells: np.ndarray) -> None:
    """The same for all the roots. They share every row, so one vector addition serves all the trees."""
    trees, width, _ = histograms.shape
    side_by_side, own = np.zeros((width, 3 * trees), np.int64), np.empty(3 * trees, np.int64)
    for row in range(len(cells)):
        for tree in range(trees):
            for channel in range(3):
                own[3 * tree + channel] = statistics[tree, row, channel]
        for index in range(cells.shape[1]):
            cell = cells[row, index]
            for place in range(len(own)):
                side_by_side[cell, place] += own[place]
    histograms += side_by_side.reshape(width, trees, 3).transpose(1, 0, 2)


@compiled
def add_from_reached(
    scores: np.ndarray, codes: np.ndarray, reached: np.ndarray, splits: Splits, value: np.ndarray
) -> None:
    """As `add_leaf_values`, for one round's trees, down which the rows have come part of the way."""
    steps = _steps(splits)
    for tree in range(len(reached)):
        _route(steps, codes, reached[tree])
        for row in range(len(codes)):
            scores[row, tree] += value[reached[tree, row], 0]

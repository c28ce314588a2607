"""The loops over rows, compiled. They release the interpreter lock, so simulated sites run side by side."""

import numpy as np

from fedsharc.core.compiled import compiled
from fedsharc.features.histograms import MISSING
from fedsharc.models.trees.nodes import LEAF

Splits = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

_BLOCK = 256


@compiled
def are_trees(roots: np.ndarray, splits: Splits, features: int) -> bool:
    """Whether every path ends in a leaf, by columns that exist. The other loops check no index."""
    feature, threshold, missing_left, left = splits
    if not len(feature) == len(threshold) == len(missing_left) == len(left) or not are_within(roots, len(feature)):
        return False
    for node in range(len(feature)):
        if feature[node] != LEAF and not (0 <= feature[node] < features and node < left[node] < len(feature) - 1):
            return False
    return True


@compiled
def are_within(indices: np.ndarray, end: int) -> bool:
    return bool(((indices >= 0) & (indices < end)).all())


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

"""The inner loops, compiled. They release the interpreter lock, so simulated sites run side by side."""

import math

import numpy as np
from numba import njit

from fedsharc.shared.histograms import MISSING
from fedsharc.shared.trees.nodes import LEAF, UNIT

Splits = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

compiled = njit(cache=True, nogil=True)


@njit(inline="always")
def _leaf(splits: Splits, node: int, codes: np.ndarray, row: int) -> int:
    feature, threshold, missing_left, left = splits
    while feature[node] != LEAF:
        code = codes[row, feature[node]]
        goes_left = missing_left[node] if code == MISSING else code <= threshold[node]
        node = left[node] + (not goes_left)
    return node


@compiled
def add_leaf_values(
    scores: np.ndarray, codes: np.ndarray, roots: np.ndarray, splits: Splits, value: np.ndarray
) -> None:
    """Tree t adds its leaf's first value to column t, modulo the columns, of `scores`."""
    for tree in range(len(roots)):
        output = tree % scores.shape[1]
        for row in range(len(codes)):
            scores[row, output] += value[_leaf(splits, roots[tree], codes, row), 0]


@compiled
def mean_leaf_values(codes: np.ndarray, roots: np.ndarray, splits: Splits, value: np.ndarray) -> np.ndarray:
    means = np.zeros((len(codes), value.shape[1]))
    for root in roots:
        for row in range(len(codes)):
            leaf = _leaf(splits, root, codes, row)
            for target in range(value.shape[1]):
                means[row, target] += value[leaf, target]
    return means / len(roots)


@compiled
def find_leaves(codes: np.ndarray, root: int, splits: Splits) -> np.ndarray:
    return np.array([_leaf(splits, root, codes, row) for row in range(len(codes))], np.int64)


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
    for tree in range(len(roots)):
        for row in range(len(codes)):
            if not copies[tree, row]:
                continue
            slot = slots[_leaf(splits, roots[tree], codes, row)]
            if slot >= 0:
                for index in range(columns.shape[1]):
                    place = slot * columns.shape[1] + index
                    cell = min(starts[place] + codes[row, columns[slot, index]], starts[place + 1] - 1)
                    counts[cell, 0] += row < real_rows
                    counts[cell, 1 + labels[row]] += copies[tree, row]
    return counts


@compiled
def fill_histograms(
    codes: np.ndarray,
    statistics: np.ndarray,
    roots: np.ndarray,
    splits: Splits,
    asked: np.ndarray,
    columns: np.ndarray,
    starts: np.ndarray,
) -> np.ndarray:
    """int64 [asked leaves, bins, channels]: sums of `statistics` [trees, rows, channels] over `columns`."""
    slots = np.full(len(splits[0]), -1)
    slots[asked] = np.arange(len(asked))
    channels = statistics.shape[2]
    histograms = np.zeros((len(asked), starts[-1], channels), np.int64)
    for tree in range(len(roots)):
        for row in range(len(codes)):
            slot = slots[_leaf(splits, roots[tree], codes, row)]
            if slot >= 0:
                for index in range(len(columns)):
                    cell = min(starts[index] + codes[row, columns[index]], starts[index + 1] - 1)
                    for channel in range(channels):
                        histograms[slot, cell, channel] += statistics[tree, row, channel]
    return histograms


@compiled
def softmax_statistics(scores: np.ndarray, labels: np.ndarray, class_weights: np.ndarray) -> tuple[np.ndarray, int]:
    """int64 [classes, rows, (1, Hessian, negative gradient)] of the weighted log loss, and that loss in UNITs.

    Each row is rounded on its own, so the sums do not depend on how the rows are grouped.
    """
    rows, classes = scores.shape
    statistics, loss = np.zeros((classes, rows, 3), np.int64), 0
    odds = np.empty(classes)
    for row in range(rows):
        if labels[row] < 0:
            continue
        highest, weight = scores[row].max(), class_weights[labels[row]] * UNIT
        for label in range(classes):
            odds[label] = math.exp(scores[row, label] - highest)
        total = odds.sum()
        loss += round(weight * (math.log(total) + highest - scores[row, labels[row]]))
        for label in range(classes):
            probability = odds[label] / total
            statistics[label, row, 0] = 1
            statistics[label, row, 1] = round(weight * probability * (1 - probability))
            statistics[label, row, 2] = round(weight * ((label == labels[row]) - probability))
    return statistics, loss


@compiled
def hierarchy_statistics(
    scores: np.ndarray, labels: np.ndarray, class_weights: np.ndarray, benign: int
) -> tuple[np.ndarray, int]:
    """The same for one logistic loss for each class. A benign row has no part in the attacks' trees."""
    rows, classes = scores.shape
    statistics, loss = np.zeros((classes, rows, 3), np.int64), 0
    for row in range(rows):
        for label in range(classes):
            if labels[row] < 0 or labels[row] == benign != label:
                continue
            weight, is_own = class_weights[labels[row]] * UNIT, label == labels[row]
            probability = 1 / (1 + math.exp(min(-scores[row, label], 700)))
            loss += round(weight * np.logaddexp(0, -scores[row, label] if is_own else scores[row, label]))
            statistics[label, row, 0] = 1
            statistics[label, row, 1] = round(weight * probability * (1 - probability))
            statistics[label, row, 2] = round(weight * (is_own - probability))
    return statistics, loss


@compiled
def best_split(
    histogram: np.ndarray, starts: np.ndarray, fewest_rows: int, l2: float
) -> tuple[float, int, int, bool, np.ndarray]:
    """The gain, column, threshold, side of missing values and left totals of one leaf's best split."""
    total = histogram[: starts[1]].sum(axis=0)
    unsplit = _fit(total, total * 0, l2)
    best = 0.0, -1, 0, False, total
    nothing, left = total * 0, total * 0
    for column in range(len(starts) - 1):
        missing = histogram[starts[column + 1] - 1]
        for missing_left in range(1 + (missing[0] > 0)):
            left[:] = missing * missing_left
            for cell in range(starts[column], starts[column + 1] - 1):
                if histogram[cell, 0] == 0 and histogram[cell, 1] == 0:
                    continue
                for channel in range(len(left)):
                    left[channel] += histogram[cell, channel]
                if min(left[0], total[0] - left[0]) >= fewest_rows:
                    gain = _fit(left, nothing, l2) + _fit(total, left, l2) - unsplit
                    if gain > best[0]:
                        # Where training saw no missing value, one goes with the majority.
                        side = missing_left == 1 if missing[0] else 2 * left[0] >= total[0]
                        best = gain, column, cell - starts[column], side, left.copy()
    return best


@njit(inline="always")
def _fit(sums: np.ndarray, less: np.ndarray, l2: float) -> float:
    """How much a leaf that holds `sums - less` lowers the loss, doubled."""
    squares = 0.0
    for channel in range(2, len(sums)):
        squares += ((sums[channel] - less[channel]) / UNIT) ** 2
    return squares / max((sums[1] - less[1]) / UNIT + l2, 1e-9)

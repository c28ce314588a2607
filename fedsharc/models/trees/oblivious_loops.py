"""The loops over rows and oblivious trees, compiled."""

import math

import numpy as np

from fedsharc.core.compiled import compiled

_BLOCK = 512  # rows, whose leaves are found together


@compiled
def add_scores(
    scores: np.ndarray, codes: np.ndarray, columns: np.ndarray, thresholds: np.ndarray, values: np.ndarray
) -> None:
    for start in range(0, len(codes), _BLOCK):
        block, own = codes[start : start + _BLOCK].T.copy(), scores[start : start + _BLOCK]
        leaves = np.empty(len(own), np.uint16)
        for tree in range(len(columns)):
            leaves[:] = 0
            for level in range(columns.shape[1]):
                column, threshold, bit = block[columns[tree, level]], thresholds[tree, level], np.uint16(1 << level)
                for row in range(len(leaves)):
                    leaves[row] += bit if column[row] > threshold else np.uint16(0)
            for row in range(len(leaves)):
                for label in range(values.shape[2]):
                    own[row, label] += values[tree, leaves[row], label]


@compiled
def bounded_leaf_sums(
    scores: np.ndarray,
    codes: np.ndarray,
    labels: np.ndarray,
    class_weights: np.ndarray,
    columns: np.ndarray,
    thresholds: np.ndarray,
    shortest: float,
) -> np.ndarray:
    """[trees, leaves, (negative gradient, Hessian), classes] of the log loss.

    A row's two vectors are divided by their joint length, or by `shortest` if that is more. So it adds at most its
    class's weight in length to each tree, and all but the surest rows add just that, which wastes none of the noise.
    """
    classes = scores.shape[1]
    totals, vector = np.zeros((len(columns), 2 ** columns.shape[1], 2, classes)), np.empty((2, classes))
    for row in range(len(scores)):
        highest, total, squares = scores[row].max(), 0.0, 0.0
        for label in range(classes):
            vector[0, label] = math.exp(scores[row, label] - highest)
            total += vector[0, label]
        for label in range(classes):
            probability = vector[0, label] / total
            vector[0, label], vector[1, label] = (label == labels[row]) - probability, probability * (1 - probability)
            squares += vector[0, label] ** 2 + vector[1, label] ** 2
        factor = class_weights[labels[row]] / max(math.sqrt(squares), shortest)
        for tree in range(len(columns)):
            leaf = 0
            for level in range(columns.shape[1]):
                leaf += (codes[row, columns[tree, level]] > thresholds[tree, level]) << level
            for label in range(classes):
                totals[tree, leaf, 0, label] += factor * vector[0, label]
                totals[tree, leaf, 1, label] += factor * vector[1, label]
    return totals

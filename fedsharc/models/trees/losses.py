"""What each row brings to the boosted trees under each loss, compiled."""

import math

import numpy as np

from fedsharc.core.compiled import compiled
from fedsharc.models.trees.nodes import UNIT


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
        highest, total, weight = -np.inf, 0.0, class_weights[labels[row]] * UNIT
        for label in range(classes):
            highest = max(highest, scores[row, label])
        for label in range(classes):
            odds[label] = math.exp(scores[row, label] - highest)
            total += odds[label]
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
def round_statistics(statistics: np.ndarray, step: int) -> None:
    """Hessians and gradients, in place, to the nearest number of steps."""
    for label in range(statistics.shape[0]):
        for row in range(statistics.shape[1]):
            for channel in (1, 2):
                statistics[label, row, channel] = math.floor(statistics[label, row, channel] * (1 / step) + 0.5)

"""What each row brings to the boosted trees under each loss, compiled."""

import math
from functools import reduce

import numpy as np

from fedsharc.core.compiled import compiled, vectorised
from fedsharc.models.trees.nodes import UNIT


def softmax_statistics(
    scores: np.ndarray, labels: np.ndarray, class_weights: np.ndarray, step: int = 1
) -> tuple[np.ndarray, int]:
    """int64 [classes, rows, (1, Hessian, negative gradient)] of the weighted log loss, and that loss in UNITs.

    `step` units count as one in the statistics. Each row is rounded on its own, so the sums do not depend on how the
    rows are grouped.
    """
    # Class by class, and with NumPy's exponentials, so that vector instructions do the work.
    odds = scores.T.copy()
    odds -= odds.max(axis=0)
    own, weights = odds[labels, np.arange(len(labels))], np.where(labels < 0, 0, class_weights[labels] * UNIT)
    totals = reduce(np.add, np.exp(odds, out=odds))  # `sum` would add a lone row's in another order
    loss = np.rint(weights * (np.log(totals) - own)).astype(np.int64).sum()
    return _from_odds(odds, totals, labels, weights, step), int(loss)


@vectorised
def _from_odds(odds: np.ndarray, totals: np.ndarray, labels: np.ndarray, weights: np.ndarray, step: int) -> np.ndarray:
    statistics = np.empty((*odds.shape, 3), np.int64)
    for label in range(len(odds)):
        for row in range(len(labels)):
            probability = odds[label, row] / totals[row]
            statistics[label, row, 0] = labels[row] >= 0
            statistics[label, row, 1] = _steps(weights[row] * probability * (1 - probability), step)
            statistics[label, row, 2] = _steps(weights[row] * ((label == labels[row]) - probability), step)
    return statistics


@compiled
def hierarchy_statistics(
    scores: np.ndarray, labels: np.ndarray, class_weights: np.ndarray, benign: int, step: int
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
            statistics[label, row, 1] = _steps(weight * probability * (1 - probability), step)
            statistics[label, row, 2] = _steps(weight * (is_own - probability), step)
    return statistics, loss


@vectorised
def _steps(units: float, step: int) -> int:
    return math.floor(np.rint(units) * (1 / step) + 0.5)

"""A leaf's best split, compiled."""

import numpy as np

from fedsharc.core.compiled import compiled
from fedsharc.models.trees.nodes import UNIT


@compiled
def best_split(
    histogram: np.ndarray, starts: np.ndarray, fewest_rows: int, l2: float, unit: int = UNIT
) -> tuple[float, int, int, bool, np.ndarray]:
    """The gain, column, threshold, side of missing values and left totals. The gain is the fall in loss, doubled."""
    total, one = histogram[: starts[1]].sum(axis=0), 1 / unit
    unsplit = ((total[2:] * one) ** 2).sum() / max(total[1] * one + l2, 1e-9)
    best, left, best_left = (0.0, -1, 0, False), total.copy(), total.copy()
    for column in range(len(starts) - 1):
        missing = starts[column + 1] - 1
        for missing_left in range(1 + (histogram[missing, 0] > 0)):
            for channel in range(len(left)):
                left[channel] = histogram[missing, channel] * missing_left
            for cell in range(starts[column], missing):
                if histogram[cell, 0] == 0 and histogram[cell, 1] == 0:
                    continue
                for channel in range(len(left)):
                    left[channel] += histogram[cell, channel]
                if left[0] < fewest_rows:
                    continue
                if total[0] - left[0] < fewest_rows:
                    break
                left_squares = right_squares = 0.0
                for channel in range(2, len(left)):
                    left_squares += (left[channel] * one) ** 2
                    right_squares += ((total[channel] - left[channel]) * one) ** 2
                left_weight, right_weight = left[1] * one + l2, (total[1] - left[1]) * one + l2
                gain = left_squares / max(left_weight, 1e-9) + right_squares / max(right_weight, 1e-9) - unsplit
                if gain > best[0]:
                    # Where training saw no missing value, one goes with the majority.
                    side = missing_left == 1 if histogram[missing, 0] else 2 * left[0] >= total[0]
                    best = gain, column, cell - starts[column], side
                    for channel in range(len(left)):
                        best_left[channel] = left[channel]
    return best[0], best[1], best[2], best[3], best_left

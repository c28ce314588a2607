"""Grows a set of trees level by level. Each level asks for histograms once, for all the trees."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedsharc.core.limits import MIN_ROWS
from fedsharc.models.trees.best_split import best_split
from fedsharc.models.trees.nodes import UNIT, Trees

# The trees so far and some of their leaves -> those leaves' pooled histograms [leaves, bins, channels].
AskHistograms = Callable[[Trees, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Limits:
    depth: int
    l2: float = 0.0
    least_gain: float = 1e-9


def grow(
    root_histograms: np.ndarray, ask: AskHistograms, columns: np.ndarray, starts: np.ndarray, limits: Limits
) -> Trees:
    """One tree for each root histogram, over `columns`. No leaf holds fewer than MIN_ROWS rows."""
    totals = list(root_histograms[:, : starts[1]].sum(axis=1))
    trees = _leaves(np.array(totals), limits)
    frontier = dict(enumerate(root_histograms))
    for level in range(1, limits.depth + 1):
        first_child, children, parents = len(trees.feature), list[np.ndarray](), []
        for node, histogram in frontier.items():
            gain, column, threshold, missing_left, left = best_split(histogram, starts, MIN_ROWS, limits.l2)
            if gain > limits.least_gain:
                trees.feature[node], trees.threshold[node] = columns[column], threshold
                trees.missing_left[node], trees.left[node] = missing_left, first_child + len(children)
                children += [left, totals[node] - left]
                parents.append(node)
        if not children:
            break
        totals += children
        trees = trees.grown(_leaves(np.array(children), limits))
        frontier = (
            _next_frontier(trees, {node: frontier[node] for node in parents}, ask) if level < limits.depth else {}
        )
    return trees


def _next_frontier(trees: Trees, parents: dict[int, np.ndarray], ask: AskHistograms) -> dict[int, np.ndarray]:
    """The children's histograms. Only the smaller child is asked for: its sibling is the difference."""
    pairs = {}
    for node in parents:
        smaller, larger = sorted((int(trees.left[node]), int(trees.left[node]) + 1), key=trees.rows.__getitem__)
        if trees.rows[larger] >= 2 * MIN_ROWS:
            pairs[node] = smaller, larger
    if not pairs:
        return {}
    frontier = {}
    answers = ask(trees, np.array([smaller for smaller, _ in pairs.values()], np.int32))
    for (node, (smaller, larger)), histogram in zip(pairs.items(), answers, strict=True):
        frontier[smaller], frontier[larger] = histogram, parents[node] - histogram
    return frontier


def _leaves(totals: np.ndarray, limits: Limits) -> Trees:
    value = totals[:, 2:] / np.maximum(totals[:, 1:2] + limits.l2 * UNIT, 1)
    return Trees.stumps(len(totals)).replace(rows=totals[:, 0], value=value.astype(np.float32))

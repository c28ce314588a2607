"""Grows a set of trees level by level. Each level asks for histograms once, for all the trees."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedsharc.core.compiled import compiled
from fedsharc.core.limits import MIN_ROWS
from fedsharc.models.trees.best_split import best_splits
from fedsharc.models.trees.nodes import UNIT, Trees

# The trees so far and some of their leaves -> those leaves' pooled histograms [leaves, bins, channels].
AskHistograms = Callable[[Trees, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Limits:
    depth: int
    l2: float = 0.0
    least_gain: float = 1e-9
    unit: int = UNIT  # a weight or target of 1.0 in the histograms


def grow(
    root_histograms: np.ndarray, ask: AskHistograms, columns: np.ndarray, starts: np.ndarray, limits: Limits
) -> Trees:
    """One tree for each root histogram, over `columns`. No leaf holds fewer than MIN_ROWS rows."""
    histograms = root_histograms
    trees = _leaves(histograms[:, : starts[1]].sum(axis=1), limits)
    nodes = trees.roots  # those whose histograms are at hand
    for level in range(1, limits.depth + 1):
        gains, splits, lefts = best_splits(histograms, starts, MIN_ROWS, limits.l2, limits.unit)
        if not len(places := np.flatnonzero(gains > limits.least_gain)):
            break
        parents, (column, threshold, missing_left), lefts = nodes[places], splits[places].T, lefts[places]
        first_children = len(trees.feature) + 2 * np.arange(len(parents))
        trees.feature[parents], trees.threshold[parents] = columns[column], threshold
        trees.missing_left[parents], trees.left[parents] = missing_left, first_children
        children = np.stack([lefts, histograms[places, : starts[1]].sum(axis=1) - lefts], axis=1)
        trees = trees.grown(_leaves(children.reshape(-1, lefts.shape[1]), limits))
        is_open = children[:, :, 0].max(axis=1) >= 2 * MIN_ROWS
        if level == limits.depth or not is_open.any():
            break
        # Only the smaller child is asked for: its sibling is the difference.
        nodes = (first_children[:, None] + children[:, :, 0].argsort(axis=1, kind="stable"))[is_open].ravel()
        histograms = _with_siblings(ask(trees, nodes[::2].astype(np.int32)), histograms, places[is_open])
    return trees


@compiled
def _with_siblings(children: np.ndarray, parents: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each child's histogram, then its sibling's."""
    both = np.empty((2 * len(children), *children.shape[1:]), np.int64)
    for pair in range(len(children)):
        parent, child, own, sibling = (
            parents[places[pair]].ravel(),
            children[pair].ravel(),
            both[2 * pair].ravel(),
            both[2 * pair + 1].ravel(),
        )
        for cell in range(len(child)):
            own[cell], sibling[cell] = child[cell], parent[cell] - child[cell]
    return both


def _leaves(totals: np.ndarray, limits: Limits) -> Trees:
    value = totals[:, 2:] / np.maximum(totals[:, 1:2] + limits.l2 * limits.unit, 1)
    return Trees.stumps(len(totals)).replace(rows=totals[:, 0], value=value.astype(np.float32))

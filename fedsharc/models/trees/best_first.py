"""Grows classification trees up to a number of leaves, the most useful splits first.

scikit-learn splits one leaf at a time, which would take an exchange each. Here a step splits the better half.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedsharc.core.limits import MIN_ROWS
from fedsharc.models.trees.best_split import best_split
from fedsharc.models.trees.nodes import UNIT, Trees, bin_starts

# The trees so far, some of their leaves and each one's columns -> pooled counts, as from `count_classes`.
AskCounts = Callable[[Trees, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Shape:
    trees: int
    leaves: int  # the most in a tree
    columns: int  # drawn for each split


@dataclass(frozen=True)
class _Split:
    gain: float
    node: int
    feature: int
    threshold: int
    missing_left: bool
    sides: tuple[np.ndarray, np.ndarray]  # totals of [rows, weight, each class's weight]


def grow_best_first(
    ask: AskCounts, sizes: np.ndarray, class_weights: np.ndarray, shape: Shape, rng: np.random.Generator
) -> Trees:
    """`sizes` are the columns' bins. Splits lower Gini impurity, and no leaf holds fewer than MIN_ROWS rows."""
    trees, room = Trees.stumps(shape.trees, len(class_weights)), np.full(shape.trees, shape.leaves - 1)
    unasked, waiting = {root: root for root in range(shape.trees)}, [list[_Split]() for _ in range(shape.trees)]
    while unasked or any(waiting):
        if unasked:
            nodes = np.array(list(unasked), np.int32)
            columns = np.sort(rng.random((len(nodes), len(sizes))).argsort(axis=1)[:, : shape.columns], axis=1)
            histograms = _weighted(ask(trees, nodes, columns), class_weights)
            ends = np.cumsum((sizes[columns] + 1).sum(axis=1))
            for node, own, histogram in zip(unasked, columns, np.split(histograms, ends[:-1]), strict=True):
                waiting[unasked[node]] += _consider(trees, node, own, sizes, histogram)
        children, unasked = list[np.ndarray](), {}
        for tree, splits in enumerate(waiting):
            splits.sort(key=lambda split: -split.gain)
            taken = -(-min(len(splits), room[tree]) // 2)
            room[tree] -= taken
            for split in splits[:taken]:
                trees.feature[split.node], trees.threshold[split.node] = split.feature, split.threshold
                trees.missing_left[split.node] = split.missing_left
                trees.left[split.node] = len(trees.feature) + len(children)
                for side in split.sides:
                    if room[tree] and side[0] >= 2 * MIN_ROWS and np.count_nonzero(side[2:]) > 1:
                        unasked[len(trees.feature) + len(children)] = tree
                    children.append(side)
            waiting[tree] = splits[taken:] if room[tree] else []
        if children:
            totals = np.array(children)
            leaves = Trees.stumps(len(totals)).replace(rows=totals[:, 0], value=_shares(totals))
            trees = trees.grown(leaves)
    return trees


def _weighted(counts: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
    """As `best_split` takes them."""
    weighted = counts[:, 1:] * np.ceil(UNIT * class_weights).astype(np.int64)
    return np.column_stack([counts[:, 0], weighted.sum(axis=1), weighted])


def _consider(trees: Trees, node: int, columns: np.ndarray, sizes: np.ndarray, histogram: np.ndarray) -> list[_Split]:
    """The leaf's best split, if it has one. A root learns its own value here."""
    starts = bin_starts(sizes[columns])
    total = histogram[: starts[1]].sum(axis=0)
    trees.rows[node], trees.value[node] = total[0], _shares(total[None])
    gain, column, threshold, missing_left, left = best_split(histogram, starts, MIN_ROWS, 0.0)
    return [_Split(gain, node, columns[column], threshold, missing_left, (left, total - left))] if gain > 1e-6 else []


def _shares(totals: np.ndarray) -> np.ndarray:
    return (totals[:, 2:] / np.maximum(totals[:, 1:2], 1)).astype(np.float32)

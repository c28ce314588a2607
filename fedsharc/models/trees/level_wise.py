"""Grows a set of trees level by level. Each level asks for histograms once, for all the trees."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedsharc.core.compiled import compiled
from fedsharc.core.limits import MIN_ROWS
from fedsharc.models.trees.best_split import best_split
from fedsharc.models.trees.loops import Splits
from fedsharc.models.trees.nodes import LEAF, UNIT, Trees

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
    histograms, totals = root_histograms, root_histograms[:, : starts[1]].sum(axis=1)
    trees = Trees.stumps(len(totals))
    splits, nodes = trees.splits, trees.roots  # the nodes whose histograms are at hand
    for level in range(1, limits.depth + 1):
        splits, totals, places, nodes = _split_leaves(
            splits, totals, nodes, histograms, columns, starts, limits.l2, limits.least_gain, limits.unit
        )
        feature, threshold, missing_left, left = splits
        value = totals[:, 2:] / np.maximum(totals[:, 1:2] + limits.l2 * limits.unit, 1)
        trees = Trees(
            roots=trees.roots,
            feature=feature,
            threshold=threshold,
            missing_left=missing_left,
            left=left,
            rows=totals[:, 0],
            value=value.astype(np.float32),
        )
        if level == limits.depth or not len(places):
            break
        # Only the smaller child is asked for: its sibling is the difference.
        histograms = _with_siblings(ask(trees, nodes[::2]), histograms, places)
    return trees


@compiled
def _split_leaves(
    splits: Splits,
    totals: np.ndarray,
    leaves: np.ndarray,
    histograms: np.ndarray,
    columns: np.ndarray,
    starts: np.ndarray,
    l2: float,
    least_gain: float,
    unit: int,
) -> tuple[Splits, np.ndarray, np.ndarray, np.ndarray]:
    """The splits and the nodes' totals, a level deeper.

    Then, for the children that can split again: their parents' places in `leaves`, and each pair, the smaller first.
    """
    end, added = len(totals), 2 * len(leaves)
    feature, threshold = _longer(splits[0], added, LEAF), _longer(splits[1], added, 0)
    missing_left, left, totals = _longer(splits[2], added, 0), _longer(splits[3], added, 0), _longer(totals, added, 0)
    places, pairs, found = np.empty(len(leaves), np.int64), np.empty(added, np.int32), 0
    for place, leaf in enumerate(leaves):
        gain, column, cut, side, own = best_split(histograms[place], starts, MIN_ROWS, l2, unit)
        if gain <= least_gain:
            continue
        feature[leaf], threshold[leaf], missing_left[leaf], left[leaf] = columns[column], cut, side, end
        for channel in range(len(own)):
            totals[end, channel] = own[channel]
            totals[end + 1, channel] = histograms[place, : starts[1], channel].sum() - own[channel]
        if max(totals[end, 0], totals[end + 1, 0]) >= 2 * MIN_ROWS:
            smaller = int(totals[end + 1, 0] < totals[end, 0])
            places[found], pairs[2 * found], pairs[2 * found + 1] = place, end + smaller, end + 1 - smaller
            found += 1
        end += 2
    grown = feature[:end], threshold[:end], missing_left[:end], left[:end]
    return grown, totals[:end], places[:found], pairs[: 2 * found]


@compiled
def _longer(array: np.ndarray, added: int, value: int) -> np.ndarray:
    return np.concatenate((array, np.full((added, *array.shape[1:]), value, array.dtype)))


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

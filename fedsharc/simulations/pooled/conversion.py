"""The libraries' trees as ours. They were fitted on bin codes, so nothing is lost."""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fedsharc.features.histograms import MISSING
from fedsharc.models.trees.loops import find_leaves
from fedsharc.models.trees.nodes import LEAF, Trees


class _Branch(NamedTuple):
    feature: int
    last_left: float  # the highest value that goes left
    missing_left: bool
    left: Any
    right: Any


def from_scikit_learn(fitted: Any, codes: np.ndarray) -> Trees:
    tree = fitted.tree_

    def read(node: int) -> _Branch | np.ndarray:
        if tree.children_left[node] < 0:
            return tree.value[node, 0]
        children = tree.children_left[node], tree.children_right[node]
        return _Branch(tree.feature[node], tree.threshold[node], tree.missing_go_to_left[node], *children)

    return _convert(0, read, codes)


def from_lightgbm(booster: Any, codes: np.ndarray) -> Iterator[Trees]:
    def read(node: dict[str, Any]) -> _Branch | np.ndarray:
        if "leaf_value" in node:
            return np.array([node["leaf_value"]])
        # Where training saw no missing value, LightGBM takes one for zero.
        missing_left = node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
        return _Branch(node["split_feature"], node["threshold"], missing_left, node["left_child"], node["right_child"])

    return (_convert(tree["tree_structure"], read, codes) for tree in booster.dump_model()["tree_info"])


def from_xgboost(booster: Any, codes: np.ndarray) -> Iterator[Trees]:
    def read(node: dict[str, Any]) -> _Branch | np.ndarray:
        if "leaf" in node:
            return np.array([node["leaf"]])
        children = {child["nodeid"]: child for child in node["children"]}
        feature, last_left = int(node["split"].removeprefix("f")), node["split_condition"] - 1e-3
        left, right = children[node["yes"]], children[node["no"]]
        if last_left < 0:
            # Only missing values go left, and a code cannot say "none".
            return _Branch(feature, math.inf, False, right, left)
        return _Branch(feature, last_left, node["missing"] == node["yes"], left, right)

    return (_convert(json.loads(tree), read, codes) for tree in booster.get_dump(dump_format="json"))


def _convert(root: Any, read: Callable[[Any], _Branch | np.ndarray], codes: np.ndarray) -> Trees:
    """`read` gives a node's branch, or a leaf's values. `codes` are the training rows, which are counted."""
    nodes = [read(root)]
    for node in nodes:
        nodes += [read(node.left), read(node.right)] if isinstance(node, _Branch) else []
    trees, children = Trees.stumps(len(nodes), len(nodes[-1])).replace(roots=np.zeros(1, np.int32)), 1
    for index, node in enumerate(nodes):
        if isinstance(node, _Branch):
            trees.feature[index], trees.threshold[index] = node.feature, int(min(node.last_left, MISSING - 1))
            trees.missing_left[index], trees.left[index], children = node.missing_left, children, children + 2
        else:
            trees.value[index] = node
    trees.rows[:] = np.bincount(find_leaves(codes, 0, trees.splits), minlength=len(nodes))
    for index in np.flatnonzero(trees.feature != LEAF)[::-1]:
        trees.rows[index] = trees.rows[trees.left[index] : trees.left[index] + 2].sum()
    return trees
